// The objects of one type that this host's ports name. A push makes us ask again, so no old copy replaces a newer one.
import type * as z from "zod";
import { RemoteError } from "../../messaging/errors.js";
import { lastGood, type Answer } from "../../model/resources.js";
import { renewed } from "../../model/same.js";
import type { Uuid } from "../../model/values.js";
import type { NeutronReader } from "../../neutron/api.js";
import { check } from "../../neutron/decode/check.js";
import { readPrimitive } from "../../neutron/decode/primitive.js";
import type { Push } from "../../neutron/decode/push.js";
import type { ObjectType } from "../../neutron/versions.js";
import type { RetrySchedule } from "../../tasks/retry-schedule.js";
import { Backlog, type Overdue } from "../../util/backlog.js";

const BATCH = 100;

export class Lookups<T> {
  readonly answers = new Map<Uuid, Answer<T>>();
  private wanted: ReadonlySet<Uuid> = new Set();
  /** Each with a token that is replaced when the object changes again. */
  private readonly due = new Map<Uuid, object>();
  private readonly backlog = new Backlog<Uuid>((id) => `asking the server for ${this.type.name.toLowerCase()} ${id}`);

  constructor(
    private readonly type: ObjectType,
    private readonly schema: z.ZodType<T>,
    private readonly wake: { readonly pull: () => void; readonly pass: () => void },
  ) {}

  get oldestDue(): Overdue | undefined {
    return this.backlog.oldest((id) => this.answers.get(id)?.kind !== "unreadable");
  }

  want(ids: ReadonlySet<Uuid>): void {
    const before = this.wanted;
    this.wanted = ids;
    for (const id of ids) if (!before.has(id)) this.ask(id);
    for (const id of before) {
      if (ids.has(id)) continue;
      this.answers.delete(id);
      this.due.delete(id);
      this.backlog.drop(id);
    }
  }

  invalidate(): void {
    for (const id of this.wanted) this.ask(id);
  }

  push({ type, objects }: Push): void {
    if (type !== this.type.name) return;
    for (const { id } of objects.flatMap((raw) => readPrimitive(raw) ?? [])) if (this.wanted.has(id)) this.ask(id);
  }

  async pull(api: NeutronReader, retries: RetrySchedule): Promise<void> {
    const batch = retries.pick(this.due, ([id]) => id, BATCH);
    const ids = batch.map(([id]) => id);
    if (ids.length === 0) return;
    for (const id of ids) this.backlog.try(id);
    await retries.attempt(ids, async () => {
      const objects = await api.pullObjects(this.type, { id: ids }).catch((error: unknown) => {
        // An object that the server cannot send must not hold the host's first write. It is asked for again.
        if (error instanceof RemoteError && ids.length === 1)
          for (const id of ids) this.take(id, { kind: "unreadable", reason: error.message });
        throw error;
      });
      for (const [id, token] of batch) {
        const object = objects.find((each) => each.id === id);
        this.take(id, object ? check(this.schema, object.fields) : { kind: "absent" });
        if (this.due.get(id) === token && this.due.delete(id)) this.backlog.done(id);
      }
    });
    this.wake.pull();
  }

  private ask(id: Uuid): void {
    this.due.set(id, {});
    this.backlog.add(id);
    this.wake.pull();
  }

  private take(id: Uuid, answer: Answer<T>): void {
    if (!this.wanted.has(id)) return;
    const before = this.answers.get(id);
    this.answers.set(
      id,
      renewed(before, answer.kind === "unreadable" ? { ...answer, last: lastGood(before) } : answer),
    );
    this.wake.pass();
  }
}
