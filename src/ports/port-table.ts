// The Neutron ports on br-int. This is the only module that changes a port's state: the others send it events.
import { EventEmitter } from "node:events";
import type { HostSettings } from "../model/host.js";
import type { BridgeRow } from "../model/switch.js";
import { liveTag, vifOf, vifsOn, type Vif } from "../model/vif.js";
import { isClean } from "./rows.js";
import { initialState, transition, type PortEvent, type PortState } from "./state.js";

/** One generation of a port: one Interface row with one iface-id, iface-id-ver and ofport. */
export interface LocalPort {
  readonly state: PortState;
}

interface TableEvents {
  transition: [event: PortEvent];
  unplugged: [port: PortState];
  /** A port has come or gone. */
  membership: [];
}

function isSameGeneration(a: Vif, b: Vif): boolean {
  const [x, y] = [a.interface, b.interface];
  return a === b || (a.claim === b.claim && a.version === b.version && x.ofport === y.ofport && x.uuid === y.uuid);
}

/** Whether br-int still has this generation. It may have changed since the last pass. */
export function isOnBridge({ vif }: PortState, bridge: BridgeRow | undefined): boolean {
  const row = bridge?.ports.get(vif.row.name);
  const now = row && vifOf(row);
  return now !== undefined && isSameGeneration(now, vif);
}

export function describePort({ vif }: PortState): string {
  return `Port ${vif.portId ?? JSON.stringify(vif.claim)} (${vif.row.name})`;
}

export class PortTable extends EventEmitter<TableEvents> {
  private list: readonly LocalPort[] = [];
  private readonly byInterface = new Map<string, { state: PortState }>();
  private readonly clean = new WeakSet<LocalPort>();
  private seen: BridgeRow | null | undefined;
  private arrivals = 0;

  constructor(private readonly settings: HostSettings) {
    super();
  }

  get all(): readonly LocalPort[] {
    return this.list;
  }

  get states(): PortState[] {
    return this.list.map(({ state }) => state);
  }

  /** The ports that a pass may have work for. They are few even on a full host. */
  get dirty(): LocalPort[] {
    return this.list.filter((port) => !this.clean.has(port));
  }

  isDirty(port: LocalPort): boolean {
    return !this.clean.has(port);
  }

  has(port: LocalPort): boolean {
    return this.byInterface.get(port.state.vif.interface.uuid) === port;
  }

  /** An event for a generation that has ended is ignored. */
  send(port: LocalPort, event: PortEvent): void {
    const next = transition(port.state, event, this.settings);
    if (next === port.state || !this.has(port)) return;
    Object.assign(port, { state: next });
    this.clean.delete(port);
    this.emit("transition", event);
  }

  /** Lets later passes leave out those of these ports that need nothing, until their next transition. */
  markClean(ports: readonly LocalPort[]): void {
    for (const port of ports) if (isClean(port.state)) this.clean.add(port);
  }

  follow(bridge: BridgeRow | undefined): void {
    const atStart = this.seen === undefined;
    if (this.seen === (bridge ?? null)) return;
    this.seen = bridge ?? null;
    let arrived = atStart;
    this.list = vifsOn(bridge).map((vif) => {
      const known = this.byInterface.get(vif.interface.uuid);
      if (known && isSameGeneration(known.state.vif, vif)) {
        if (known.state.vif !== vif) this.send(known, { kind: "row-changed", vif });
        return known;
      }
      const adopted = atStart && liveTag(vif.row) !== undefined && vif.interface.ofport !== undefined;
      const rank = known?.state.rank ?? (atStart ? Number(adopted) - 1 : ++this.arrivals);
      const port = { state: initialState({ vif, adopted, rank }, known?.state, this.settings) };
      this.byInterface.set(vif.interface.uuid, port);
      arrived = true;
      return port;
    });
    const departed = this.byInterface.size > this.list.length;
    if (departed) this.forgetUnplugged();
    if (arrived || departed) this.emit("membership");
  }

  private forgetUnplugged(): void {
    const present = new Set(this.list);
    for (const [uuid, port] of this.byInterface) {
      if (!present.has(port) && this.byInterface.delete(uuid)) this.emit("unplugged", port.state);
    }
  }
}
