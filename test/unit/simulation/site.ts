// A small cloud around one simulated host, and the things that users and hypervisors do to it.
import type { Settings } from "../../../src/config/settings.js";
import type { Uuid } from "../../../src/model/values.js";
import { L2POPULATION_TOPIC } from "../../../src/features/tunnels/rpc.js";
import { FakeBroker } from "../support/fake-broker.js";
import { FakeServer } from "../support/fake-server.js";
import { dataOf, group, port, rule, uuid, type Fields, type PortSpec } from "../support/objects.js";
import { HOST, settingsWith } from "../support/settings.js";
import { SimulatedProcess, type Weather } from "./process.js";
import { serveFeatures } from "./services.js";
import { SimulatedSwitch } from "./switch.js";

export const NETWORKS = [
  { networkId: uuid(0xa1), segment: { type: "vxlan", id: 1001 } },
  { networkId: uuid(0xa2), segment: { type: "vlan", physnet: "physnet1", id: 102 } },
  { networkId: uuid(0xa3), segment: { type: "vxlan", id: 1003 } },
  { networkId: uuid(0xa4), segment: { type: "flat", physnet: "physnet1" } },
];
export const GROUPS = [uuid(0xc1), uuid(0xc2), uuid(0xc3)];
export const PEERS = ["198.51.100.2", "198.51.100.3"];
const PLAIN = "[agent]\narp_responder = true\n[ovs]\ntrunk_enabled = false";
const FLOODING = ["00:00:00:00:00:00", "0.0.0.0"];

const known = new Map<string, Settings>();
export const settingsOf = (ini: string) => known.get(ini) ?? known.set(ini, settingsWith(ini)).get(ini)!;

export const tapOf = (id: Uuid) => `tap${id.slice(-4)}`;

export class Site {
  readonly server = new FakeServer();
  readonly broker = new FakeBroker(this.server);
  readonly weather: Weather = { timeouts: 0 };
  readonly sw = new SimulatedSwitch();
  readonly specs = new Map<Uuid, PortSpec>();
  /** Every run of the agent, the latest last. */
  readonly processes: SimulatedProcess[] = [];
  private ids = 0x1000;
  private ofports = 1000;

  settings: Settings;

  constructor(ini = PLAIN) {
    this.settings = settingsOf(ini);
    serveFeatures(this.server);
    this.sw.transact([
      { kind: "add-bridge", name: "br-ex", edit: {} },
      { kind: "add-bridge", name: "br-int", edit: {} },
    ]);
    // The agent's ports get the numbers above this one, and the events reuse those below.
    const bridge = this.sw.view.bridges.get("br-int")!.uuid;
    const interfaceEdit = { ofport: 100 } as object;
    this.sw.transact([{ kind: "add-port", bridge, name: "spacer", portEdit: { tag: 4095 }, interfaceEdit }]);
    this.server.put(...GROUPS.map((id) => group(id)));
    this.server.put(rule(uuid(0xd0), GROUPS[0]!, { remote_group_id: GROUPS[0] }));
    const report = this.server.methods.update_device_list!;
    this.server.methods.update_device_list = (args) => {
      for (const id of args.refresh_tunnels ? (args.devices_up as Uuid[]) : []) this.sendTable(id);
      return report(args);
    };
  }

  get process(): SimulatedProcess {
    return this.processes.at(-1)!;
  }

  start(sw = this.sw): SimulatedProcess {
    this.processes.push(new SimulatedProcess(this.settings, sw, this.broker, this.weather));
    return this.process;
  }

  newId(): Uuid {
    return uuid(++this.ids);
  }

  statusOf(id: Uuid): unknown {
    const object = this.server.objects.get(id);
    return object && dataOf(object).status;
  }

  /** Creates a port, or changes one. A host is named by its tunnel endpoint, unless it is ours. */
  put(id: Uuid, changes: Partial<PortSpec>): void {
    const spec = {
      id,
      host: HOST,
      ...NETWORKS[0],
      ...this.specs.get(id),
      status: this.statusOf(id) as string,
      ...changes,
    };
    this.specs.set(id, spec);
    this.server.put(port(spec));
  }

  plug(id: Uuid, { ofport, version, on = "br-int" }: { ofport?: number; version?: string; on?: string } = {}): void {
    const externalIds = { "iface-id": id, "iface-id-ver": version ?? null };
    const bridge = this.sw.view.bridges.get(on)!.uuid;
    const old = this.sw.ports(on).find(({ name }) => name === tapOf(id));
    const removal = old ? [{ kind: "delete-port", bridge, port: old.uuid } as const] : [];
    const interfaceEdit = { externalIds, ofport: ofport ?? (this.ofports += 100) };
    const portEdit = on === "br-int" ? { tag: 4095 } : {};
    this.sw.transact([...removal, { kind: "add-port", bridge, name: tapOf(id), portEdit, interfaceEdit }]);
  }

  unplug(id: Uuid): void {
    const row = this.sw.ports().find(({ name }) => name === tapOf(id));
    if (row)
      this.sw.transact([{ kind: "delete-port", bridge: this.sw.view.bridges.get("br-int")!.uuid, port: row.uuid }]);
  }

  addRemote(id: Uuid, peer: string, network: (typeof NETWORKS)[number]): void {
    this.put(id, { host: peer, ...network, status: "ACTIVE", groups: [GROUPS[0]!] });
    this.announce("add_fdb_entries", "fanout", network, { [peer]: [FLOODING, this.entryOf(id)] });
  }

  removeRemote(id: Uuid): void {
    const spec = this.specs.get(id);
    if (!spec) return;
    const entry = this.entryOf(id);
    this.specs.delete(id);
    this.server.delete(id);
    const last = !this.remotesOf(spec).some(({ host }) => host === spec.host);
    this.announce("remove_fdb_entries", "fanout", spec, { [spec.host!]: last ? [FLOODING, entry] : [entry] });
  }

  private remotesOf({ networkId }: Partial<PortSpec>): PortSpec[] {
    return [...this.specs.values()].filter((spec) => spec.networkId === networkId && PEERS.includes(spec.host!));
  }

  private entryOf(id: Uuid): unknown[] {
    const { mac_address, fixed_ips } = dataOf(this.server.objects.get(id)!);
    return [mac_address, dataOf((fixed_ips as never[])[0]!).ip_address];
  }

  /** As the real server does, it sends no empty table. */
  private sendTable(id: Uuid): void {
    const spec = this.specs.get(id);
    const ports: Record<string, unknown[][]> = {};
    for (const remote of spec ? this.remotesOf(spec) : [])
      (ports[remote.host!] ??= [FLOODING]).push(this.entryOf(remote.id));
    if (Object.keys(ports).length > 0) this.announce("add_fdb_entries", "host", spec!, ports);
  }

  private announce(
    method: string,
    via: "host" | "fanout",
    { networkId, segment }: Partial<PortSpec>,
    ports: Fields,
  ): void {
    const fdb_entries = { [networkId!]: { network_type: segment!.type, segment_id: segment!.id, ports } };
    this.server.emit("message", { topic: L2POPULATION_TOPIC, via, method, args: { fdb_entries } });
  }
}
