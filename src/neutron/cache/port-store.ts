import type { Port } from "../../model/objects.js";
import type { Uuid } from "../../model/values.js";
import { decodePort, isBoundFor } from "../decode/port.js";
import type { Primitive } from "../decode/primitive.js";
import type { Answers } from "./answers.js";
import type { CacheContext } from "./pull-queue.js";
import type { RemoteGroupIndex } from "./remote-group-index.js";
import { WholeStore, type Supply } from "./store.js";

/** Tracks the ports that are on the switch or bound for this host, and passes every port on to the member index. */
export class PortStore extends WholeStore<Port> {
  /** Kept though they may not be on the switch, so that plugging one needs no call. */
  readonly expected = new Set<Uuid>();

  constructor(
    context: CacheContext,
    supply: Supply,
    answers: Answers<Port>,
    private readonly host: string,
    private readonly index: RemoteGroupIndex,
  ) {
    super(context, supply, answers, decodePort);
  }

  protected override take(port: Primitive): void {
    if (isBoundFor(this.host, port.fields)) {
      this.expected.add(port.id);
      this.tracked.add(port.id);
    } else this.expected.delete(port.id);
    super.take(port);
    this.index.take(port);
  }

  protected override takeAbsence(id: Uuid): void {
    this.expected.delete(id);
    super.takeAbsence(id);
    this.index.remove(id);
  }

  protected override quarantine(id: Uuid, reason: string): void {
    if (this.tracked.has(id)) super.quarantine(id, reason);
    else this.index.quarantine(id, reason);
  }
}
