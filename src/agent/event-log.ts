// Logs each change of the phase, of a port or of a quarantined owner once.
import { describeSegment, hasDevice } from "../model/host.js";
import type { LeftOut } from "../model/resources.js";
import { describePort, type LocalPort } from "../ports/port-table.js";
import type { PortState } from "../ports/state.js";
import { logLeftOut } from "../neutron/cache/answers.js";
import type { Log } from "../util/log.js";
import type { Phase } from "./snapshot.js";

const TITLES = { holding: "Holding", syncing: "Syncing", "out-of-sync": "Out of sync" };

export function describePhase({ name, reason }: Phase): string {
  return name === "in-sync" ? "In sync" : `${TITLES[name]}: ${reason}`;
}

function fieldsOf({ vif }: PortState): { port: string; interface: string } {
  return { port: vif.portId ?? vif.claim, interface: vif.row.name };
}

export class EventLog {
  private readonly logged = new WeakMap<LocalPort, unknown>();
  private readonly leftOut = new WeakMap<LocalPort, readonly LeftOut[] | undefined>();
  private quarantined: ReadonlyMap<string, string> = new Map();
  private lastPhase: string | undefined;

  constructor(private readonly log: Log) {}

  /** Every start holds until the server has answered, so a hold is a warning only once the agent has `started`. */
  phase(phase: Phase, started: boolean): void {
    const [{ name, reason }, line] = [phase, describePhase(phase)];
    if (name === "syncing" || line === this.lastPhase) return;
    this.lastPhase = line;
    const isTrouble = name === "out-of-sync" || (name === "holding" && started);
    this.log[isTrouble ? "warn" : "info"](line, { event: "phase", phase: name, reason });
  }

  unplugged(port: PortState): void {
    this.log.info(`${describePort(port)} is unplugged`, { event: "port-unplugged", ...fieldsOf(port) });
  }

  ports(ports: readonly LocalPort[]): void {
    for (const port of ports) {
      const { state } = port;
      const { blocker, committed, vif, config } = state;
      logLeftOut(this.log, `port ${vif.portId ?? ""}`, this.leftOut.get(port), config?.leftOut);
      this.leftOut.set(port, config?.leftOut);
      // A device that is still being opened, or an answer that is on its way, is not logged.
      if (blocker?.kind === "unknown" || (vif.interface.ofport ?? vif.interface.error) === undefined) continue;
      const [news, before] = [blocker?.reason ?? committed?.config, this.logged.get(port)];
      if (news === undefined || news === before) continue;
      this.logged.set(port, news);
      if (blocker) {
        const line = `${describePort(state)} ${committed ? "keeps its last flows" : "is not wired"}: ${blocker.reason}`;
        const event = { event: "port-blocked", ...fieldsOf(state), reason: blocker.reason } as const;
        this.log[blocker.kind === "quarantined" ? "warn" : "info"](line, event);
      } else if (committed) {
        const { localVlan } = committed;
        const verb = !hasDevice(committed.config)
          ? "prepared for a migration"
          : typeof before === "object"
            ? "updated"
            : "wired";
        const line = `${describePort(state)} is ${verb}: ${describeSegment(committed.config.segment)}, local VLAN ${localVlan}`;
        const level = state.adopted && before === undefined ? "debug" : "info";
        const { fixedIps, groupIds: groups } = committed.config;
        const addresses = fixedIps.map(({ ip }) => ip);
        this.log[level](line, { event: "port-wired", ...fieldsOf(state), localVlan, addresses, groups });
      }
    }
  }

  owners(quarantined: ReadonlyMap<string, string>): void {
    for (const [owner, reason] of quarantined) {
      if (this.quarantined.get(owner) !== reason)
        this.log.warn(`Quarantined ${owner}: ${reason}`, { event: "quarantined", owner, reason });
    }
    this.quarantined = quarantined;
  }
}
