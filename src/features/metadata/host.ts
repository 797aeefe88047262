// What the extension needs of the host, and what it would take from the guests if it were left out.
import { READ_ELSEWHERE, type Loss, type Needs } from "../../agent/feature.js";
import type { Settings } from "../../config/settings.js";
import type { FoundSwitch } from "../../dataplane/adoption.js";
import type { Machine } from "../../dataplane/machine.js";
import { orFailure } from "../../util/errors.js";
import { findProxies, isPrivileged } from "./haproxy.js";
import type { MetadataSettings } from "./options.js";
import { TAP } from "./tap.js";

const [OPTION, PAGE] = ["[agent] extensions", "docs/metadata.md"] as const;
const PROGRAMS = [
  { command: ["haproxy", "-v"], source: "haproxy" },
  { command: ["ip", "-Version"], source: "iproute2" },
];

/** systemd/metadata.conf says the same for holdfast.service, and why. */
export function needsOf(settings: MetadataSettings, machine: Machine): Needs {
  const asRoot = machine.isRoot();
  return {
    capabilities: [
      "CAP_NET_ADMIN",
      ...(isPrivileged(settings) ? (["CAP_NET_BIND_SERVICE"] as const) : []),
      ...(asRoot ? (["CAP_SETUID", "CAP_SETGID", "CAP_KILL", "CAP_DAC_OVERRIDE"] as const) : []),
    ],
    service: [
      ["KillMode", "process"],
      ["ProtectProc", "default"],
      ...(asRoot ? [["SystemCallFilter", "@setuid"] as const] : []),
    ],
    folders: [settings.pidFolder],
    blame: { option: OPTION, subject: "metadata_path", page: PAGE },
  };
}

async function findMissingPrograms(machine: Machine): Promise<Loss[]> {
  const results = await Promise.all(PROGRAMS.map(({ command }) => orFailure(machine.run(command))));
  return PROGRAMS.flatMap(({ source }, i) => {
    const result = results[i];
    if (!(result instanceof Error)) return [];
    const message = `metadata_path cannot work: ${result.message}`;
    return { option: OPTION, message, fix: `Install ${source}`, outOfSync: true };
  });
}

/** Silent where there is no systemd to ask. */
async function findKillingUnit(machine: Machine): Promise<Loss[]> {
  const unit = /\/([^/]+\.service)$/m.exec(machine.readFile("/proc/self/cgroup") ?? "")?.[1];
  if (unit === undefined) return [];
  const mode = await orFailure(machine.run(["systemctl", "show", "--value", "--property=KillMode", "--", unit]));
  if (mode !== "mixed" && mode !== "control-group") return [];
  const message = `the unit has KillMode=${mode}, so each restart would stop the metadata proxy`;
  return [{ option: OPTION, message, fix: `Run "holdfast take-over" again, or change the unit as ${PAGE} says` }];
}

/** The proxy of either agent makes way. Any other listener on all addresses would get the guests' requests. */
function findOtherListener(settings: MetadataSettings, stateDirectory: string, machine: Machine): Loss[] {
  const { listenPort } = settings;
  if (!machine.listensOn(listenPort) || findProxies(machine, settings, stateDirectory).length > 0) return [];
  const message = `another program listens on port ${listenPort}, and the metadata proxy cannot start if that is on all addresses`;
  return [
    { option: "[metadata] host_proxy_listen_port", message, fix: "Choose a free port. Guests still use port 80" },
  ];
}

export async function examine(
  { metadata, stateDirectory }: Settings,
  _found: FoundSwitch,
  machine: Machine,
): Promise<Loss[]> {
  if (!metadata) return [];
  const losses = await Promise.all([findMissingPrograms(machine), findKillingUnit(machine)]);
  return [...losses.flat(), ...findOtherListener(metadata, stateDirectory, machine)];
}

export function findLoss({ metadata }: Settings, { view }: FoundSwitch): Loss | undefined {
  if (metadata || ![...view.bridges.values()].some(({ ports }) => ports.has(TAP))) return undefined;
  return {
    option: OPTION,
    message: `it lacks metadata_path, but the switch has ${TAP}: guests get no metadata from this host's proxy`,
    fix: `Add metadata_path, or remove ${TAP} as ${PAGE} says. ${READ_ELSEWHERE}`,
  };
}
