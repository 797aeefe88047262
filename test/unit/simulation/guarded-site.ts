// A site for each test, and checks that run at every step of the agent on it.
import { expect } from "chai";
import type { RowChange } from "../../../src/model/switch.js";
import type { Uuid } from "../../../src/model/values.js";
import { FakeTimers } from "../support/fake-timers.js";
import { uuid } from "../support/objects.js";
import { flowsOf, isMarked } from "./promises.js";
import { GROUPS, NETWORKS, Site, tapOf } from "./site.js";

export const [OLD, NEW, FAR] = [uuid(1), uuid(2), uuid(0x21)];
export const [VXLAN, VLAN, OTHER_VXLAN] = NETWORKS;

export let clock: FakeTimers, site: Site, broken: Set<string>, calls: { method: string; args: unknown[] }[];

export const rowOf = (id: Uuid) =>
  [...site.sw.view.bridges.values()].flatMap(({ ports }) => ports.get(tapOf(id)) ?? [])[0]!;
export const tagOf = (id: Uuid) => rowOf(id)?.tag ?? 4095;
export const hasFlow = (text: string | RegExp) => flowsOf(site.sw).some((flow) => flow.match(text));
export const phase = () => site.process.agent.phase;
export const transact = (...changes: RowChange[]) => site.sw.transact(changes);

export async function advance(ms = 5000): Promise<void> {
  await clock.advance(ms);
  expect(site.process.failure).to.equal(undefined);
}

/** Checks after each write to the switch, and before each call to it. */
export function never(what: string, happens: () => unknown): void {
  const check = () => happens() && broken.add(what);
  site.sw.writes.on("written", check).on("call", check);
}

export function boot(id: Uuid, network = VLAN, more = {}): void {
  site.put(id, { ...network, groups: [GROUPS[0]!], ...more });
  site.plug(id);
}

export async function running(network = VLAN, more = {}): Promise<void> {
  boot(OLD, network, more);
  site.start();
  await advance();
  expect([isMarked(site, OLD), phase().name]).to.deep.equal([true, "in-sync"]);
  calls.length = 0;
}

export function useGuardedSite(): void {
  beforeEach(() => {
    clock = new FakeTimers().install();
    site = new Site();
    [broken, calls] = [new Set(), []];
    site.weather.onCall = (method, args) => {
      calls.push({ method, args });
      site.sw.writes.emit("call");
    };
  });

  afterEach(async () => {
    site.process.kill();
    await clock.advance(0);
    clock.uninstall();
  });
}

/** A failure in a hook would end the whole file. */
export function guards(title: string, scenario: () => Promise<void>): Mocha.Test {
  return it(title, async () => {
    await scenario();
    expect([...broken]).to.deep.equal([]);
  });
}
