// Where the packet log goes. The names are the Python agent's, so that existing filters and parsers go on working.
import { constants } from "node:fs";
import { appendFile } from "node:fs/promises";
import { PYTHON_AGENT } from "../../config/options.js";
import type { Machine } from "../../dataplane/machine.js";
import { messageOf, Retryable } from "../../util/errors.js";
import type { PacketLogSettings } from "./options.js";

export interface Entry {
  /** Milliseconds since 1970. */
  readonly at: number;
  readonly text: string;
}

const LOGGER = "neutron.services.logapi.drivers.openvswitch.ovs_firewall_log";
const JOURNAL = "/run/systemd/journal/dev-log";
/** Without O_NONBLOCK, a named pipe that nobody reads would block for ever. */
const FLAGS = constants.O_WRONLY | constants.O_APPEND | constants.O_CREAT | constants.O_NONBLOCK;

/** oslo.log's default format, which has the local time. */
function lineOf({ at, text }: Entry): string {
  const local = new Date(at - 60_000 * new Date(at).getTimezoneOffset());
  return `${local.toISOString().slice(0, -1).replace("T", " ")} ${process.pid} INFO ${LOGGER} [-] ${text}\n`;
}

/** The file is opened for each batch, so it can be rotated without a signal. Node.js cannot reach syslog's socket. */
export async function write({ file, journal }: PacketLogSettings, machine: Machine, entries: Entry[]): Promise<void> {
  if (file !== undefined) {
    await appendFile(file, entries.map(lineOf).join(""), { flag: FLAGS, mode: 0o640 }).catch((error: unknown) => {
      throw new Retryable(messageOf(error));
    });
  } else if (entries.length > 0) {
    const options = ["--tag", PYTHON_AGENT, "--priority", "user.info", "--size", "8192", "--socket-errors=on"];
    const socket = journal ? ["--socket", JOURNAL] : [];
    await machine.run(["logger", ...options, ...socket], entries.map(({ text }) => `${text}\n`).join(""));
  }
}
