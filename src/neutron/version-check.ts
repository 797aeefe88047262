import type { Request } from "../messaging/session.js";
import type { NeutronApi } from "./api.js";
import { itemsOf, readPrimitive } from "./decode/primitive.js";
import type { Uuid } from "../model/values.js";
import { orFailure, Retryable } from "../util/errors.js";
import { Objects, type ObjectType } from "./versions.js";

/** Finds out whether the server's own object versions are among those that we hear. Only an object can tell. */
export class VersionCheck {
  private readonly samples = new Map<ObjectType, Uuid>();

  constructor(private readonly types: readonly ObjectType[]) {}

  /** Notes one object of each type that is pulled. */
  observe({ method, args }: Request, reply: unknown): void {
    const type = this.types.find((each) => each.name === args.resource_type);
    const sample = method === "bulk_pull" ? readPrimitive(itemsOf(reply)[0]) : undefined;
    if (type === undefined || sample === undefined) return;
    this.samples.set(type, sample.id);
    const rule = type === Objects.SecurityGroup ? readPrimitive(itemsOf(sample.fields.rules)[0]) : undefined;
    if (rule !== undefined) this.samples.set(Objects.SecurityGroupRule, rule.id);
  }

  /** `heardLater`: we were listening to the later versions too. In doubt, the answer is yes. */
  async mayHaveMissedPushes(api: NeutronApi, heardLater: boolean): Promise<boolean> {
    for (const [type, id] of [...this.samples]) {
      // It waits out a busy server, which a time-out would have asked for everything again.
      const listed = await orFailure(api.listObjects(type, { id: [id] }, () => undefined));
      const own = listed instanceof Retryable ? undefined : listed[0]?.version;
      const heard = [type.version, ...(heardLater ? (type.laterVersions ?? []) : [])];
      if (own === undefined || !heard.includes(own)) return true;
    }
    return false;
  }
}
