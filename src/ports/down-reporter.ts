// Finds the ports that the server must be told are down: those that have left br-int, and those that cannot be wired.
import { activeBinding, isDistributed, isSwitched, statusOn } from "../model/decision.js";
import type { Port } from "../model/objects.js";
import { lastGood } from "../model/resources.js";
import type { BridgeRow, RowChange } from "../model/switch.js";
import type { Uuid } from "../model/values.js";
import { Key, portIdsOf, vifsOn } from "../model/vif.js";
import type { LocalPort } from "./port-table.js";
import type { PortState } from "./state.js";
import { StatusQueue } from "./status-queue.js";
import type { ReporterInputs } from "./up-reporter.js";

/** The port has no flows, and not merely because the server has yet to describe it. */
function isTurnedAway({ config, blocker }: PortState): boolean {
  return config === undefined && blocker !== undefined && blocker.kind !== "unknown";
}

function checksumOf(ids: Iterable<Uuid>): bigint {
  return [...ids].reduce((sum, id) => sum ^ BigInt(`0x${id.replaceAll("-", "")}`), 0n);
}

export class DownReporter {
  readonly queue: StatusQueue;
  private present: ReadonlySet<Uuid> = new Set();
  /** The XOR of the port ids on br-int. */
  private checksum = 0n;
  /** For a port that is plugged but not wired: the revision at which it was queued. */
  private readonly queuedAt = new WeakMap<LocalPort, number>();

  constructor(private readonly inputs: Omit<ReporterInputs, "cache">) {
    this.queue = new StatusQueue(inputs.log, {
      describe: (id) => `reporting port ${id} down`,
      plugged: () => this.present,
      judge: () => {
        const served = this.served();
        return (id, port) => (port && !served.has(id) && this.isUpHere(port) ? "down" : undefined);
      },
    });
    this.queue.needsSearch = true;
  }

  /** `ids` are the ports that are on br-int now. */
  follow(ids: ReadonlySet<Uuid>): void {
    const left = [...this.present].filter((id) => !ids.has(id));
    this.checksum ^= checksumOf(left) ^ checksumOf([...ids].filter((id) => !this.present.has(id)));
    for (const id of left) this.queue.add(id);
    this.present = ids;
  }

  /** If the checksum that the last run stored matches, no port was removed meanwhile, so the server is not asked. */
  adopt(integration: BridgeRow | undefined): void {
    const unwired = portIdsOf(this.inputs.ports.states.flatMap(({ adopted, vif }) => (adopted ? [] : vif)));
    // Those may have been plugged since.
    const expected = [this.checksum, this.checksum ^ checksumOf(unwired)].map((sum) => sum.toString(16));
    this.queue.needsSearch = !expected.includes(integration?.externalIds[Key.portChecksum] ?? "");
  }

  /** Must be written before a new port is reported up. Otherwise that port could leave unnoticed after a crash. */
  checksumChange(integration: BridgeRow | undefined): RowChange | undefined {
    const text = this.queue.isEmpty ? this.checksum.toString(16) : "unsettled";
    if (integration === undefined || integration.externalIds[Key.portChecksum] === text) return undefined;
    return { kind: "edit-bridge", bridge: integration.uuid, edit: { externalIds: { [Key.portChecksum]: text } } };
  }

  /** Unwired ports that are still ACTIVE go first, so that a long queue of unplugged ports does not delay them. */
  queueUnwired(): void {
    for (const local of this.inputs.ports.all) {
      const port = isTurnedAway(local.state) ? lastGood(local.state.answer) : undefined;
      if (!port || this.queuedAt.get(local) === port.revision || statusOn(this.inputs.settings.host, port) !== "ACTIVE")
        continue;
      this.queuedAt.set(local, port.revision);
      this.queue.add(port.id, { urgent: true });
    }
  }

  /** The ports that are wired or may be at any moment, and those that are on another bridge. */
  private served(): Set<Uuid> {
    const others = [...(this.inputs.view()?.bridges.values() ?? [])].filter(
      ({ name }) => name !== this.inputs.settings.bridges.integration,
    );
    const own = this.inputs.ports.states.flatMap((port) => (isTurnedAway(port) ? [] : port.vif));
    return portIdsOf([...own, ...others.flatMap(vifsOn)]);
  }

  private isUpHere(port: Port): boolean {
    const binding = activeBinding(port);
    const ours = isDistributed(port) || (binding !== undefined && isSwitched(binding));
    return ours && (statusOn(this.inputs.settings.host, port) ?? "DOWN") !== "DOWN";
  }
}
