// Whether this process may use the sockets of Open vSwitch. A socket that is missing or dead is an outage instead.
import { once } from "node:events";
import { readdirSync, statSync } from "node:fs";
import net from "node:net";
import type { Settings } from "../config/settings.js";
import { codeOf } from "../util/errors.js";
import { managementSocket } from "./openflow/channel.js";
import { SwitchError } from "./openflow/errors.js";
import { findControlSocket } from "./openflow/vswitchd.js";

export interface Denial {
  readonly message: string;
  readonly fix: string;
}

function denialOf(path: string): Denial {
  const { uid, gid, mode } = statSync(path);
  const owner = `it belongs to ${uid}:${gid} and has mode ${(mode & 0o777).toString(8)}`;
  const group = mode & 0o020 ? `, or in group ${gid}` : "";
  return {
    message: `user ${process.geteuid?.() ?? ""} may not use ${path}: ${owner}`,
    fix: `Run holdfast as user ${uid}${group}, or with the capability CAP_DAC_OVERRIDE`,
  };
}

/** Only an attempt is sure, since access(2) ignores capabilities. */
async function isDenied(path: string): Promise<boolean> {
  const socket = net.connect(path);
  try {
    await once(socket, "connect");
    return false;
  } catch (error) {
    return codeOf(error) === "EACCES";
  } finally {
    socket.destroy();
  }
}

function socketsOf({ ovsRunDirectory: directory, ovsdb, bridges }: Settings): string[] {
  const { connections } = ovsdb;
  const sockets = [
    ...(connections.every((each) => each.startsWith("unix:")) ? connections.slice(0, 1) : []).map((each) =>
      each.slice("unix:".length),
    ),
    ...[bridges.integration, ...bridges.mappings.values()].map((bridge) => managementSocket(directory, bridge)),
  ];
  try {
    return [...sockets, findControlSocket(directory)];
  } catch (error) {
    if (error instanceof SwitchError) return sockets;
    throw error;
  }
}

/** The first socket that is out of reach. The same cure serves the others. */
export async function findDeniedSocket(settings: Settings): Promise<Denial | undefined> {
  let path = settings.ovsRunDirectory;
  try {
    readdirSync(path);
    for (path of socketsOf(settings)) if (await isDenied(path)) return denialOf(path);
    return undefined;
  } catch (error) {
    if (codeOf(error) === undefined) throw error;
    if (codeOf(error) !== "EACCES") return undefined;
    const fix = "Run holdfast as the user of Open vSwitch, or with the capability CAP_DAC_OVERRIDE";
    return { message: `user ${process.geteuid?.() ?? ""} may not look into ${path}`, fix };
  }
}
