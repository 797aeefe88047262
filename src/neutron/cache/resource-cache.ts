// This host's copy of the part of the cloud that concerns it. A failure removes nothing: only an answer does.
import { EventEmitter } from "node:events";
import { isDeepStrictEqual } from "node:util";
import type { Log } from "../../util/log.js";
import { type Resources, lastGood } from "../../model/resources.js";
import type { Member, Network, Port, QosPolicy, SecurityGroup } from "../../model/objects.js";
import type { Uuid } from "../../model/values.js";
import { oldestOf, type Overdue } from "../../util/backlog.js";
import { repeat } from "../../util/backoff.js";
import { type NeutronApi, PORTS_PER_PULL } from "../api.js";
import { decodeNetwork } from "../decode/network.js";
import { type Primitive, readPrimitive } from "../decode/primitive.js";
import type { Push } from "../decode/push.js";
import { decodeQosPolicy } from "../decode/qos.js";
import { decodeAddressGroup } from "../decode/security.js";
import { Answers } from "./answers.js";
import { type Closure, closureOf, dependOnTheSame, KINDS, nameTheSame } from "./closure.js";
import { GroupStore } from "./group-store.js";
import { Newcomers } from "./newcomers.js";
import { RevisionTracker } from "./revision-tracker.js";
import { PortStore } from "./port-store.js";
import type { CacheContext, Lane, PullQueue } from "./pull-queue.js";
import { RemoteGroups } from "./remote-groups.js";
import { RemoteGroupIndex } from "./remote-group-index.js";
import { type Store, type Supply, WholeStore } from "./store.js";
import { type ObjectType, Objects } from "../versions.js";

interface Stores {
  readonly ports: PortStore;
  readonly groups: GroupStore;
  readonly remoteGroups: RemoteGroups;
  readonly addressGroups: Store<readonly Member[]>;
  readonly networks: Store<Network>;
  readonly policies: Store<QosPolicy>;
}

const STORE_OF = new Map<string, Exclude<keyof Stores, "remoteGroups">>([
  ["Port", "ports"],
  ["SecurityGroup", "groups"],
  ["SecurityGroupRule", "groups"],
  ["AddressGroup", "addressGroups"],
  ["Network", "networks"],
  ["QosPolicy", "policies"],
]);

/** How often everything is pulled again, to find pushes that the server never sent. */
export const RECHECK_MS = 600_000;

export class ResourceCache extends EventEmitter<{ change: [] }> {
  readonly resources: Resources;
  /** Each wanted port, and all that it depends on, has an answer. */
  complete = true;
  /** Of the objects that the wanted ports are known to depend on, how many have an answer. */
  progress = { done: 0, total: 0 };

  private readonly stores: Stores;
  private readonly queues: readonly PullQueue[];
  private readonly stopping = new AbortController();
  private wanted: ReadonlySet<Uuid> = new Set();
  private readonly newcomers = new Newcomers();
  private started = false;
  private resyncs = 0;
  private whenWhole: (() => void)[] = [];
  /** What is due: a `change` event, working out the closure, dropping what lies outside it. */
  private readonly due = { event: false, closure: false, eviction: false };

  constructor(
    private readonly host: string,
    api: Pick<NeutronApi, "pullObjects" | "listObjects">,
    private readonly log: Log,
    /** The types of object to keep besides ports. */
    private readonly types: readonly ObjectType[],
  ) {
    super();
    const index = new RemoteGroupIndex(log);
    const isKept = (id: Uuid): boolean =>
      index.has(id) || this.stores.groups.hasRule(id) || KINDS.some((kind) => this.stores[kind].tracked.has(id));
    const context: CacheContext = {
      log,
      revisions: new RevisionTracker(isKept),
      isKept,
      flush: () => this.flush(),
      giveWay: () => this.newcomers.giveWay(),
    };
    const supply = (type: ObjectType, what: string, batchSize = 100, takesLateReplies = true): Supply => ({
      what,
      batchSize,
      fetch: (id, onOverdue) => api.pullObjects(type, { id }, takesLateReplies ? onOverdue : undefined),
    });
    const addressGroups: Supply = {
      ...supply(Objects.AddressGroup, "address groups"),
      list: (id, onOverdue) => api.listObjects(Objects.AddressGroup, { id }, onOverdue),
    };
    const changed = (reshapes: boolean): void => {
      this.due.event = true;
      this.due.closure ||= reshapes;
    };

    const ports = new Answers<Port>("port", log, (a, b) => changed(!dependOnTheSame(lastGood(a), lastGood(b))));
    const groups = new Answers<SecurityGroup>("security group", log, (a, b) =>
      changed(!nameTheSame(lastGood(a), lastGood(b))),
    );
    const members = new Answers<readonly Member[]>("the members of", log, (before) => changed(before === undefined));
    const networks = new Answers<Network>("network", log, () => changed(true));
    const policies = new Answers<QosPolicy>("QoS policy", log, () => changed(true));
    this.resources = {
      ports: ports.map,
      groups: groups.map,
      members: members.map,
      networks: networks.map,
      qosPolicies: policies.map,
    };

    const portStore = new PortStore(context, supply(Objects.Port, "ports", PORTS_PER_PULL, false), ports, host, index);
    this.stores = {
      ports: portStore,
      groups: new GroupStore(context, supply(Objects.SecurityGroup, "security groups", 50, false), groups),
      remoteGroups: new RemoteGroups(context, api, members, index, portStore),
      addressGroups: new WholeStore(context, addressGroups, members, decodeAddressGroup),
      networks: new WholeStore(context, supply(Objects.Network, "networks"), networks, decodeNetwork),
      policies: new WholeStore(context, supply(Objects.QosPolicy, "QoS policies"), policies, decodeQosPolicy),
    };
    this.queues = KINDS.map((kind) => this.stores[kind].queue);
  }

  /** A resync has finished, and no other is outstanding. The background check does not count. */
  get fresh(): boolean {
    return this.started && this.resyncs === 0;
  }

  /** The pull that has been due longest. A long queue counts only from when it last moved. */
  get oldestDue(): Overdue | undefined {
    return oldestOf(this.queues.map((queue) => queue.oldestDue));
  }

  /** The `iface-id`s that are now on the switch. Those in `first` go ahead of the others in the first pull. */
  want(portIds: ReadonlySet<Uuid>, first?: ReadonlySet<Uuid>): void {
    const { ports, remoteGroups } = this.stores;
    const added = [...portIds].filter((id) => !this.wanted.has(id));
    if (added.length === 0 && portIds.size === this.wanted.size) return;
    for (const id of added) if (this.started || first?.has(id)) this.newcomers.ids.add(id);
    for (const id of this.wanted) {
      if (portIds.has(id)) continue;
      this.newcomers.ids.delete(id);
      // Ports that come and go during an outage must not pile up.
      if (!this.resources.ports.has(id) && !remoteGroups.awaits(id)) {
        ports.tracked.delete(id);
        ports.queue.cancel(id);
      }
    }
    this.wanted = new Set(portIds);
    this.due.closure = true;
    this.flush();
  }

  push({ type, event, objects }: Push): void {
    // Other types are for other listeners, and some have no id.
    const kind = STORE_OF.get(type);
    if (kind === undefined) return;
    const store = this.stores[kind];
    for (const raw of objects) {
      const object = readPrimitive(raw);
      if (object === undefined) this.log.warn(`ignored a pushed ${type} that has no id`);
      else if (type === "SecurityGroupRule") {
        if (event === "deleted") this.stores.groups.ruleDeleted(object.id);
        else this.stores.groups.ruleUpdated(object);
      } else if (event === "deleted") store.deleted(object.id);
      // A policy is pushed with the revision from before its rule changed, so an older reply would pass for as new.
      else if (type === "QosPolicy") store.invalidate(object.id);
      else {
        store.updated(object);
        if (type === "Network") this.followSegments(object);
      }
    }
    this.flush();
  }

  /** Pulls everything again. Old values stay until they are replaced. Nothing is pulled before the first call. */
  async resync(): Promise<void> {
    if (!this.started) void repeat(RECHECK_MS, this.stopping.signal, () => this.fresh && this.pullAll());
    this.started = true;
    this.resyncs++;
    const pulled = this.pullAll();
    for (const queue of this.queues) queue.resume();
    await pulled;
    this.resyncs--;
    this.emit("change");
  }

  /** Resolves when these ports have been answered by a request sent after this call. It goes ahead of other work. */
  refreshPorts(ids: Iterable<Uuid>): Promise<void> {
    return this.stores.ports.queue.refresh(ids, "urgent");
  }

  /** A `resync` or `refreshPorts` that is outstanding never resolves, since what it promises will not happen. */
  stop(): void {
    this.stopping.abort();
    this.newcomers.clear();
    for (const queue of this.queues) queue.stop();
  }

  /** A new segmentation id is pushed with the network alone, though each of its ports holds a copy. */
  private followSegments({ id, fields }: Primitive): void {
    const ports = [...this.resources.ports.values()].flatMap((answer) => {
      const port = lastGood(answer);
      return port?.networkId === id && port.segments.has(this.host) ? port : [];
    });
    const segments = ports.length > 0 ? lastGood(decodeNetwork(fields))?.segments : undefined;
    const stale = ports.filter((port) => !segments?.some((it) => isDeepStrictEqual(it, port.segments.get(this.host))));
    void this.refreshPorts(stale.map((port) => port.id));
  }

  private async pullAll(): Promise<void> {
    await Promise.all(KINDS.map((kind) => this.stores[kind].queue.refresh(this.stores[kind].tracked, "bulk")));
    await new Promise<void>((resolve) => {
      this.whenWhole.push(resolve);
      this.flush();
    });
  }

  /** Follows each event. After one that does not concern the host it finds nothing to do. */
  private flush(): void {
    const { due, stores } = this;
    stores.remoteGroups.publish();
    if (due.closure) this.pullClosure();
    // Not while a pull is out: a port's old groups must stay until its new ones are known.
    if (due.eviction && this.queues.every((queue) => queue.size === 0)) {
      const kept = this.closureOf(new Set([...this.wanted, ...stores.ports.expected]));
      for (const kind of KINDS) stores[kind].keepOnly(kept[kind]);
      due.eviction = due.closure = false;
    }
    if (this.complete && !stores.remoteGroups.waiting) for (const resolve of this.whenWhole.splice(0)) resolve();
    if (!due.event) return;
    due.event = false;
    this.emit("change");
  }

  private pullClosure(): void {
    const unplugged = new Set([...this.stores.ports.expected].filter((id) => !this.wanted.has(id)));
    if (this.need(this.closureOf(this.newcomers.ids), "urgent").missing === 0) this.newcomers.clear();
    const { missing, total } = this.need(this.closureOf(this.wanted), this.fresh ? "urgent" : "bulk");
    this.need(this.closureOf(unplugged), this.fresh ? "urgent" : "bulk");
    this.due.event ||= this.complete !== (missing === 0);
    this.complete = missing === 0;
    this.progress = { done: total - missing, total };
    this.due.closure = false;
    this.due.eviction = true;
  }

  private need(closure: Closure, lane: Lane): { missing: number; total: number } {
    let missing = 0;
    let total = 0;
    for (const kind of KINDS) {
      total += closure[kind].size;
      for (const id of closure[kind]) if (!this.stores[kind].need(id, lane)) missing++;
    }
    return { missing, total };
  }

  private closureOf(ports: ReadonlySet<Uuid>): Closure {
    return closureOf(ports, this.resources, this.types);
  }
}
