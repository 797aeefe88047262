// The promises, checked after every write to the simulated switch and at the end of a run.
import { expect } from "chai";
import type { PortRow } from "../../../src/model/switch.js";
import type { Uuid } from "../../../src/model/values.js";
import { Int } from "../../../src/pipeline/tables.js";
import { HOST } from "../support/settings.js";
import { GUESTS } from "./events.js";
import { tapOf, type Site } from "./site.js";
import type { SimulatedSwitch } from "./switch.js";

const BRIDGES = ["br-int", "br-tun", "br-ex"];

export function flowsOf(sw: SimulatedSwitch): string[] {
  return BRIDGES.flatMap((bridge) =>
    [...sw.flows(bridge)].map(([place, { actions }]) => `${bridge} ${place} ${actions}`),
  ).sort();
}

function rowOf({ sw }: Site, id: Uuid): PortRow | undefined {
  return sw.ports().find(({ name }) => name === tapOf(id));
}

export function isMarked(site: Site, id: Uuid): boolean {
  return rowOf(site, id)?.interfaces[0]!.externalIds["holdfast-installed"] === "true";
}

/** Its own ofport is let in, into the local VLAN of its tag, and its own MAC leads to it. */
export function isWired(site: Site, id: Uuid): boolean {
  const row = rowOf(site, id);
  const ofport = row?.interfaces[0]!.ofport;
  const flows = [...site.sw.flows("br-int").values()].filter(({ actions }) =>
    actions.startsWith(`set_field:${ofport}->reg5`),
  );
  const sends = flows.some(
    ({ table, actions }) => table === Int.classify.id && actions.includes(`set_field:${row?.tag}->reg6`),
  );
  return (
    sends &&
    flows.some(({ match }) => match.get("dl_dst")?.endsWith(id.slice(-2)) && match.get("reg6") === String(row?.tag))
  );
}

/** Collects each broken promise. `steady` are the flows that the bystanders' packets need. */
export function supervise(site: Site, steady: readonly string[] | undefined): string[] {
  const broken: string[] = [];
  const marked = new Set<string>();
  site.sw.writes.on("written", () => {
    const flows = new Set(flowsOf(site.sw));
    for (const flow of steady ?? []) if (!flows.has(flow)) broken.push(`a bystander lost ${flow}`);

    const networkOfTag = new Map<number, string>();
    for (const { tag = 4095, otherConfig, name } of site.sw.ports()) {
      if (tag !== 4095 && (networkOfTag.get(tag) ?? otherConfig.net_uuid) !== otherConfig.net_uuid)
        broken.push(`${name} shares tag ${tag} with another network`);
      networkOfTag.set(tag, otherConfig.net_uuid!);
    }
    for (const id of steady ? GUESTS : []) {
      const { uuid, externalIds } = rowOf(site, id)?.interfaces[0] ?? {};
      if (!isMarked(site, id) || marked.has(uuid!)) continue;
      marked.add(uuid!);
      if (!isWired(site, id)) broken.push(`${id} was marked without its flows`);
      const version = externalIds!["holdfast-installed-ver"];
      if (version !== undefined && version !== externalIds!["iface-id-ver"])
        broken.push(`${id} has another incarnation's mark`);
    }
  });
  site.weather.onReport = ({ up, down }) => {
    for (const id of steady ? up : []) if (!isWired(site, id)) broken.push(`${id} was reported up without its flows`);
    for (const id of down) if (!GUESTS.includes(id)) broken.push(`the bystander ${id} was reported down`);
  };
  return broken;
}

/** Before the server has answered, marks may be withdrawn and a dark physical bridge opened. */
export function expectProbeFirst(site: Site): void {
  const allowed = (write: unknown) =>
    typeof write === "string"
      ? /,table=0,priority=0,(in_port=\w+,)?actions=NORMAL$/.test(write)
      : JSON.stringify(write).includes('"holdfast-installed":null');
  expect(site.processes.flatMap(({ unprobed }) => unprobed).filter((write) => !allowed(write))).to.deep.equal([]);
}

export function expectPortsSettled(site: Site): void {
  for (const id of GUESTS) {
    const spec = site.specs.get(id)!;
    const row = rowOf(site, id);
    const version = spec.profile?.["iface-id-ver"];
    const fits = version === undefined || version === row?.interfaces[0]!.externalIds["iface-id-ver"];
    const up = !!row && fits && spec.host === HOST && spec.fields?.admin_state_up !== false;
    const found = { wired: isWired(site, id), marked: isMarked(site, id), active: site.statusOf(id) === "ACTIVE" };
    expect(found, `port ${id}`).to.deep.equal({ wired: up, marked: up, active: up });
    if (row && !up) expect(row, `the row of ${id}`).to.deep.include({ tag: 4095, vlanMode: "trunk", trunks: [4095] });
  }
}
