// All that the next person needs, in one archive. A part that cannot be had is named, with why, and the rest goes on.
import { mkdir, mkdtemp, open, rm, writeFile } from "node:fs/promises";
import { release } from "node:os";
import { dirname, join, resolve } from "node:path";
import { execa } from "execa";
import { describeProblem, loadConfig, viewSettings, type Config, type Sources } from "../config/load.js";
import type { Settings } from "../config/settings.js";
import { Exit, Failure } from "../control/protocol.js";
import { FEATURES } from "../features/index.js";
import { managementSocket } from "../ovs/openflow/channel.js";
import { readSwitch } from "../ovs/ovsdb/ovsdb.js";
import { bridgeNames } from "../pipeline/bridge-rows.js";
import { timeStamp } from "../util/clock.js";
import { codeOf, messageOf } from "../util/errors.js";
import { VERSION } from "../util/version.js";
import { agentClient } from "./ask.js";
import { dropsOf, historyOf } from "./records.js";
import { redactJson, redactText } from "./redact.js";
import { columns, count, show, type Format } from "./terminal.js";

const FOLDER = "holdfast-support";
const LOG_BYTES = 8 * 2 ** 20;
const JOURNAL = ["--no-pager", "--quiet", "--output=short-iso-precise", "--lines=20000", "--unit=holdfast"];

/** By file name. A string is written as it is, and anything else as JSON. */
type Parts = Record<string, () => unknown>;

async function output(program: string, ...args: string[]): Promise<string> {
  const { stdout, stderr, failed, shortMessage } = await execa(program, args, { timeout: 30_000, reject: false });
  if (failed) throw new Error(stderr || shortMessage);
  return `${stdout}\n`;
}

async function tailOf(path: string): Promise<string> {
  const file = await open(path);
  try {
    const position = Math.max((await file.stat()).size - LOG_BYTES, 0);
    const { buffer, bytesRead } = await file.read({ buffer: Buffer.alloc(LOG_BYTES), position });
    // Half a line could be the end of a secret, without the name that shows it to be one.
    return buffer.toString("utf8", position > 0 ? buffer.indexOf("\n") + 1 : 0, bytesRead);
  } finally {
    await file.close();
  }
}

function agentParts({ settings, problems }: Config): Parts {
  return {
    "status.json": () => agentClient().ask({ ask: "status" }),
    "ports.json": async () => ({ ports: await agentClient().ask({ ask: "ports" }) }),
    "flows.json": async () => ({ flows: await agentClient().ask({ ask: "flows" }, 90) }),
    "history.json": async () => ({ events: await historyOf(undefined, {}) }),
    "drops.json": () => dropsOf(undefined, {}),
    "settings.json": () => ({
      settings: settings ? viewSettings(settings) : null,
      problems: problems.map(describeProblem),
    }),
    "versions.json": async () => ({
      ...{ holdfast: VERSION, node: process.versions.node, kernel: release() },
      openvswitch: await output("ovs-ofctl", "--version").then((text) => text.split("\n")[0], messageOf),
    }),
    "journal.txt": () => output("journalctl", ...JOURNAL),
  };
}

/** These need no agent. */
function switchParts(settings: Settings): Parts {
  const ofctl = (command: string, bridge: string) => (): Promise<string> =>
    output(
      "ovs-ofctl",
      "-O",
      "OpenFlow13",
      "--no-names",
      command,
      `unix:${managementSocket(settings.ovsRunDirectory, bridge)}`,
    );
  const { file } = settings.log;
  const flows = bridgeNames(settings).map(
    (bridge) => [`flows-${encodeURIComponent(bridge)}.txt`, ofctl("dump-flows", bridge)] as const,
  );
  return {
    "rows.json": () => readSwitch(settings.ovsdb),
    ...Object.fromEntries(flows),
    "meters.txt": ofctl("dump-meters", settings.bridges.integration),
    ...(file !== undefined && { "log.txt": () => tailOf(file) }),
  };
}

async function gather(
  folder: string,
  config: Config,
): Promise<{ files: string[]; missing: { file: string; reason: string }[] }> {
  const { settings } = config;
  const secrets = settings?.messaging.hosts.map(({ password }) => password) ?? [];
  const [files, missing] = [[] as string[], [] as { file: string; reason: string }[]];
  if (!settings) missing.push({ file: "rows.json", reason: "the configuration has mistakes: see settings.json" });
  for (const [file, read] of Object.entries({ ...agentParts(config), ...(settings && switchParts(settings)) })) {
    let content: unknown;
    try {
      content = await read();
    } catch (error) {
      missing.push({ file, reason: redactText(messageOf(error), secrets) });
      continue;
    }
    await writeFile(
      join(folder, file),
      typeof content === "string" ? redactText(content, secrets) : redactJson(content, secrets),
    );
    files.push(file);
  }
  const manifest = { format: 1, time: new Date(timeStamp()).toISOString(), files, missing };
  await writeFile(join(folder, "manifest.json"), redactJson(manifest, secrets));
  return { files, missing };
}

function cannotWrite(path: string, error: unknown): Failure {
  if (codeOf(error) === "EEXIST") return new Failure(Exit.mistake, `${path} exists already. Give another name.`);
  return new Failure(Exit.no, `Cannot write ${path}: ${messageOf(error)}.`);
}

export async function supportBundle(path: string, sources: Sources, options: Format): Promise<number> {
  const archive = await open(path, "wx", 0o600).catch((error: unknown) => Promise.reject(cannotWrite(path, error)));
  let scratch: string | undefined;
  try {
    // Not in /tmp, which may be full on the very night that this is needed.
    scratch = await mkdtemp(join(dirname(resolve(path)), `.${FOLDER}-`));
    await mkdir(join(scratch, FOLDER));
    const { files, missing } = await gather(join(scratch, FOLDER), loadConfig(sources, FEATURES));
    const { stdout } = await execa("tar", ["-czf", "-", "-C", scratch, FOLDER], {
      encoding: "buffer",
      stripFinalNewline: false,
    });
    await archive.writeFile(stdout);
    show(options, { path, files, missing }, () => [
      `Wrote ${count(files.length, "file")} to ${path}. They hold no password, but do name tenants' ports and addresses.`,
      ...columns(missing.map(({ file, reason }) => [`Without ${file}:`, reason])),
    ]);
    return Exit.good;
  } catch (error) {
    await rm(path, { force: true });
    throw cannotWrite(path, error);
  } finally {
    await archive.close();
    if (scratch !== undefined) await rm(scratch, { recursive: true, force: true });
  }
}
