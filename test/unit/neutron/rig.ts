import type { Request } from "../../../src/messaging/session.js";
import { lastGood } from "../../../src/model/resources.js";
import type { Uuid } from "../../../src/model/values.js";
import { NeutronApi } from "../../../src/neutron/api.js";
import type { Push } from "../../../src/neutron/decode/push.js";
import { ResourceCache } from "../../../src/neutron/cache/resource-cache.js";
import { FakeServer } from "../support/fake-server.js";
import { drain } from "../support/fake-timers.js";
import { HOST, recordingLog } from "../support/settings.js";
import { Objects } from "../../../src/neutron/versions.js";

export const GROUP_TYPES = [Objects.SecurityGroup, Objects.SecurityGroupRule, Objects.AddressGroup];
export const ALL_TYPES = [...GROUP_TYPES, Objects.QosPolicy];

export interface Pull {
  /** The type, or `listing`. */
  readonly what: string;
  readonly ids: Uuid[];
  /** The server reads its database now. Otherwise it does so when it replies. */
  read(): void;
  reply(): void;
  fail(error: Error): void;
}

/** A cache and a server, with the test in between: it decides when each pull is answered and each push arrives. */
export class Rig {
  readonly log = recordingLog();
  readonly cache: ResourceCache;
  /** Every pull so far, and those that are out. */
  readonly pulls: Pull[] = [];
  readonly out: Pull[] = [];
  /** Pushes that are on their way. */
  readonly pushes: Push[] = [];
  changes = 0;

  constructor(
    readonly server = new FakeServer(),
    types = GROUP_TYPES,
  ) {
    const api = new NeutronApi(HOST, (request) => this.send(request));
    this.cache = new ResourceCache(HOST, api, this.log, types);
    this.cache.on("change", () => this.changes++);
    server.on("push", (push) => this.pushes.push(push));
  }

  async start(...wanted: Uuid[]): Promise<this> {
    this.pushes.length = 0;
    this.cache.want(new Set(wanted));
    void this.cache.resync();
    await this.answer();
    return this;
  }

  deliver(): void {
    for (const push of this.pushes.splice(0)) this.cache.push(push);
  }

  /** Answers the chosen pulls, and those that follow from them. */
  async answer(chosen: (pull: Pull) => boolean = () => true): Promise<void> {
    for (await drain(); this.out.some(chosen); await drain()) this.out.find(chosen)!.reply();
  }

  /** Answers all else until a pull of this kind is out, and lets the server read for it. */
  async hold(what: string): Promise<Pull> {
    await this.answer((pull) => pull.what !== what);
    const [pull] = this.out;
    if (!pull) throw new Error(`no pull of ${what} is out`);
    pull.read();
    return pull;
  }

  port = (id: Uuid) => lastGood(this.cache.resources.ports.get(id));
  rules = (id: Uuid) => lastGood(this.cache.resources.groups.get(id))?.rules.map((rule) => rule.id);
  members = (id: Uuid) =>
    lastGood(this.cache.resources.members.get(id))
      ?.map(({ cidr, mac }) => (mac ? `${cidr} ${mac}` : cidr))
      .sort();

  private send(request: Request): Promise<unknown> {
    const filter = request.args.filter_kwargs as Record<string, Uuid[]>;
    return new Promise((resolve, reject) => {
      let result: Promise<unknown> | undefined;
      const pull: Pull = {
        what: filter.fields ? "listing" : (request.args.resource_type as string),
        ids: filter.id ?? filter.security_group_ids!,
        read: () => void (result ??= (async () => this.server.handle(request))()).catch(() => {}),
        reply: () => {
          pull.read();
          this.out.splice(this.out.indexOf(pull), 1);
          resolve(result);
        },
        fail: (error) => {
          this.out.splice(this.out.indexOf(pull), 1);
          reject(error);
        },
      };
      this.pulls.push(pull);
      this.out.push(pull);
    });
  }
}
