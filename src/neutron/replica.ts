// A copy of all objects of a type that a cloud has few of. So a new port waits for no call.
import * as z from "zod";
import { renewed } from "../model/same.js";
import type { Overdue } from "../util/backlog.js";
import type { Log } from "../util/log.js";
import { bulkPull, type Filter, type NeutronReader } from "./api.js";
import { check } from "./decode/check.js";
import { fieldsOf, uuidOf } from "./decode/primitive.js";
import type { Push } from "./decode/push.js";
import type { ReadMethod } from "./rpc.js";
import type { ObjectType } from "./versions.js";

export interface ReplicaSpec<T> {
  readonly type: ObjectType;
  /** In the plural, for messages. */
  readonly what: string;
  readonly schema: z.ZodType<T>;
  /** The fields whose UUIDs identify an object. Not every type has an `id`. */
  readonly key: readonly string[];
}

type PullAll = ReadMethod<{ resource_type: string; version: string; filter_kwargs: Filter }, unknown[]>;

function keyOf({ key }: ReplicaSpec<unknown>, raw: unknown): string | undefined {
  const ids = key.map((name) => uuidOf(fieldsOf(raw)?.[name]));
  return ids.includes(undefined) ? undefined : ids.join("_");
}

/** An object with no key spoils the whole reply, as it could be any of those that would otherwise seem deleted. */
function pullAll(spec: ReplicaSpec<unknown>): PullAll {
  const { topic, name, version } = bulkPull;
  const object = z.unknown().refine((raw) => keyOf(spec, raw) !== undefined, "not a versioned object with an id");
  return { topic, name, version, slow: true, readOnly: true, reply: z.array(object) };
}

export class Replica<T> {
  /** In the order of their keys. Absent until the first answer. A change replaces the list. */
  all: readonly T[] | undefined;
  private objects = new Map<string, T>();
  /** What has been pushed since the last pull began. The reply to that pull may be older. */
  private pushed: Push[] | undefined;
  private dueSince: number | undefined = performance.now();
  private invalidations = 0;

  constructor(
    private readonly spec: ReplicaSpec<T>,
    private readonly log: Log,
    private readonly changed: () => void,
  ) {}

  get oldestDue(): Overdue | undefined {
    const since = this.dueSince;
    return since === undefined ? undefined : { what: `asking the server for the ${this.spec.what}`, since };
  }

  invalidate(): void {
    this.dueSince ??= performance.now();
    this.invalidations++;
  }

  push(push: Push): void {
    if (push.type !== this.spec.type.name) return;
    this.pushed?.push(push);
    this.apply(push, this.objects);
    if (this.all) this.publish();
  }

  async pull(api: NeutronReader): Promise<void> {
    const { invalidations, spec } = this;
    if (this.dueSince === undefined) return;
    const pushed: Push[] = (this.pushed = []);
    const args = { resource_type: spec.type.name, version: spec.type.version, filter_kwargs: {} };
    const objects = await api.read(pullAll(spec), args).finally(() => (this.pushed = undefined));
    const before = this.objects;
    this.objects = new Map();
    for (const push of [{ event: "created", objects } as const, ...pushed]) this.apply(push, before);
    if (invalidations === this.invalidations) this.dueSince = undefined;
    this.publish();
  }

  /** An object that cannot be read stays as it was `before`. */
  private apply({ event, objects }: Omit<Push, "type">, before: ReadonlyMap<string, T>): void {
    for (const raw of objects) {
      const key = keyOf(this.spec, raw);
      if (key === undefined) {
        this.log.warn(`ignored a pushed ${this.spec.type.name} that has no id`);
        continue;
      }
      const checked = event === "deleted" ? undefined : check(this.spec.schema, fieldsOf(raw));
      const value = checked && (checked.kind === "found" ? checked.value : before.get(key));
      if (checked?.kind === "unreadable")
        this.log.warn(`Cannot read ${key} of the ${this.spec.what}: ${checked.reason}`);
      if (value === undefined) this.objects.delete(key);
      else this.objects.set(key, value);
    }
  }

  private publish(): void {
    const sorted = [...this.objects].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, value]) => value);
    this.all = renewed(this.all, sorted);
    this.changed();
  }
}
