import { lastGood } from "../../model/resources.js";
import type { Uuid } from "../../model/values.js";
import type { Decoded } from "../decode/check.js";
import type { Fields, Primitive } from "../decode/primitive.js";
import type { Answers } from "./answers.js";
import type { CacheContext, Source } from "./pull-queue.js";
import { Store } from "./store.js";

/** For a type of which each push is the whole object. */
export class WholeStore<T> extends Store {
  constructor(
    context: CacheContext,
    source: Pick<Source, "what" | "batchSize" | "fetch">,
    protected readonly answers: Answers<T>,
    private readonly decode: (fields: Fields, before?: T) => Decoded<T>,
  ) {
    super(context, source);
  }

  protected isAnswered(id: Uuid): boolean {
    return this.answers.map.has(id);
  }

  protected take({ id, fields }: Primitive): void {
    if (this.tracked.has(id)) this.answers.set(id, this.decode(fields, lastGood(this.answers.map.get(id))));
  }

  protected takeAbsence(id: Uuid): void {
    if (this.tracked.has(id)) this.answers.set(id, { kind: "absent" });
  }

  protected quarantine(id: Uuid, reason: string): void {
    if (this.tracked.has(id)) this.answers.set(id, { kind: "unreadable", reason });
  }

  protected forget(id: Uuid): void {
    this.answers.delete(id);
  }
}
