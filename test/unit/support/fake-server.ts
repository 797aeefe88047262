// A neutron-server in memory. It answers at once and in order: a test adds the delays and faults that it wants.
import { EventEmitter } from "node:events";
import { type Message, RemoteError, type Request } from "../../../src/messaging/session.js";
import type { Uuid } from "../../../src/model/values.js";
import { NeutronApi } from "../../../src/neutron/api.js";
import type { Push } from "../../../src/neutron/decode/push.js";
import {
  OBJECT_VERSIONS,
  dataOf,
  type Fields,
  idOf,
  typeOf,
  type Versioned,
  versioned,
  withFields,
} from "./objects.js";

const CHILDREN = [
  "fixed_ips",
  "allowed_address_pairs",
  "bindings",
  "binding_levels",
  "security",
  "rules",
  "segments",
  "addresses",
];

export class FakeServer extends EventEmitter<{ push: [Push]; message: [Message] }> {
  readonly objects = new Map<Uuid, Versioned>();
  readonly requests: Request[] = [];
  /** Set these to play a later release. */
  readonly ownVersions: Record<string, string> = { ...OBJECT_VERSIONS };
  /** By method name. A test may add to them or replace them. */
  readonly methods: Record<string, (args: Fields) => unknown> = {
    has_alive_neutron_server: () => true,
    report_state: () => "alive",
    bulk_pull: (args) => this.bulkPull(args),
    update_device_list: (args) => this.updateDevices(args),
    tunnel_sync: ({ tunnel_ip, host }) => {
      this.endpoints.set(host, tunnel_ip);
      return { tunnels: [...this.endpoints].map(([each, ip]) => ({ host: each, ip_address: ip, udp_port: 4789 })) };
    },
    get_ports_by_vnic_type_and_host: ({ vnic_type, host }) =>
      this.all("Port")
        .filter((port) => bindingsOf(port).some((each) => each.host === host && each.vnic_type === vnic_type))
        .map((port) => ({ id: idOf(port), status: dataOf(port).status })),
  };
  private readonly endpoints = new Map<unknown, unknown>();

  /** The reply, or throws a RemoteError. */
  handle(request: Request): unknown {
    this.requests.push(request);
    const method = this.methods[request.method];
    if (!method) throw new RemoteError("NoSuchMethod", request.method);
    return method(request.args);
  }

  api(host: string): NeutronApi {
    return new NeutronApi(host, async (request) => this.handle(request));
  }

  /** Creates or replaces each object, gives it its next revision, and pushes it. A rule is put apart from its group. */
  put(...objects: Versioned[]): void {
    for (const object of objects) {
      this.store(object);
      this.reviseGroupOf(object);
      this.push("updated", this.read(this.objects.get(idOf(object))!));
    }
  }

  update(id: Uuid, fields: Fields): void {
    this.put(withFields(this.objects.get(id)!, fields));
  }

  /** A group takes with it, unannounced, its rules and those that name it. */
  delete(id: Uuid): void {
    const object = this.objects.get(id);
    if (!object) return;
    this.objects.delete(id);
    this.reviseGroupOf(object);
    for (const rule of typeOf(object) === "SecurityGroup" ? this.all("SecurityGroupRule") : []) {
      const { security_group_id: owner, remote_group_id: remote } = dataOf(rule);
      if (owner === id || remote === id) this.objects.delete(idOf(rule));
    }
    this.push("deleted", versioned(typeOf(object), { id }));
  }

  all(type: string): Versioned[] {
    return [...this.objects.values()].filter((object) => typeOf(object) === type);
  }

  private store(object: Versioned): void {
    const before = this.objects.get(idOf(object));
    const revision = before ? (dataOf(before).revision_number as number) + 1 : 1;
    this.objects.set(idOf(object), withFields(object, { revision_number: revision }));
  }

  private reviseGroupOf(rule: Versioned): void {
    const group = this.objects.get(dataOf(rule).security_group_id as Uuid);
    if (group) this.store(group);
  }

  private read(object: Versioned): Versioned {
    if (typeOf(object) !== "SecurityGroup") return object;
    const rules = this.all("SecurityGroupRule").filter((rule) => dataOf(rule).security_group_id === idOf(object));
    return withFields(object, { rules });
  }

  private push(event: Push["event"], object: Versioned): void {
    const type = typeOf(object);
    this.emit("push", { type, event, objects: [object] });
    const topic = `neutron-vo-${type}-${object["versioned_object.version"]}`;
    this.emit("message", {
      topic,
      via: "fanout",
      method: "push",
      args: { event_type: event, resource_list: [object] },
    });
  }

  private bulkPull({ resource_type, version, filter_kwargs }: Fields): Versioned[] {
    const type = resource_type as string;
    const { fields, ...filter } = filter_kwargs as Record<string, unknown[]>;
    const wanted = Object.entries(filter).map(([key, values]) => [key, new Set(values)] as const);
    return this.all(type)
      .filter((object) => wanted.every(([key, values]) => [dataOf(object)[key]].flat().some((it) => values.has(it))))
      .map((object) => ({
        ...object,
        "versioned_object.version": (version as string | null) ?? this.ownVersions[type]!,
        "versioned_object.data": fields
          ? Object.fromEntries(Object.entries(dataOf(object)).filter(([key]) => !CHILDREN.includes(key)))
          : dataOf(this.read(object)),
      }));
  }

  private updateDevices({ devices_up, devices_down, host }: Fields): Fields {
    const [up, down] = [devices_up as Uuid[], devices_down as Uuid[]];
    const mark = (id: Uuid, status: string): void => {
      const port = this.objects.get(id);
      if (!port || dataOf(port).status === status || (status === "ACTIVE" && !dataOf(port).admin_state_up)) return;
      const isHere = (each: Fields) => each.host === host && each.status === "ACTIVE" && each.vif_type !== "unbound";
      if (bindingsOf(port).some(isHere)) this.update(id, { status });
    };
    for (const id of up) mark(id, "ACTIVE");
    for (const id of down) mark(id, "DOWN");
    return {
      devices_up: up,
      failed_devices_up: [],
      devices_down: down.map((device) => ({ device, exists: this.objects.has(device) })),
      failed_devices_down: [],
    };
  }
}

function bindingsOf(port: Versioned): Fields[] {
  return (dataOf(port).bindings as Versioned[]).map(dataOf);
}
