// What the agent does on fixed hosts, against the text in recordings/. HOLDFAST_RECORD=1 writes that text anew.
import { readFileSync, writeFileSync } from "node:fs";
import { expect } from "chai";
import { renderPlan } from "../../../src/cli/render/plan.js";
import { FakeTimers } from "../support/fake-timers.js";
import { HOSTS } from "./hosts.js";
import { planOf } from "./plan.js";
import { callsText, difference, flowsText, rowsText, shorten } from "./recording.js";
import { Site } from "./site.js";

function expectRecorded(name: string, sections: Record<string, string[]>): void {
  const file = new URL(`recordings/${name}.txt`, import.meta.url);
  const lines = Object.entries(sections).flatMap(([title, body]) => [`# ${title}`, ...body, ""]);
  const text = shorten(lines.map((line) => line.trimEnd()).join("\n"));
  if (process.env.HOLDFAST_RECORD) writeFileSync(file, text);
  expect(text).to.equal(readFileSync(file, "utf8"));
}

describe("the recordings of fixed hosts", () => {
  const { random } = Math;
  let clock: FakeTimers, site: Site;

  beforeEach(() => {
    clock = new FakeTimers().install();
    Math.random = () => 0.5;
  });

  afterEach(async () => {
    site.process.kill();
    await clock.advance(0);
    clock.uninstall();
    Math.random = random;
  });

  for (const [name, host] of Object.entries(HOSTS)) {
    it(`match the flows, rows, calls and plan of the host "${name}"`, async () => {
      const sections: Record<string, string[]> = {};
      let flows: string[] | undefined;
      const record = async (stage: string) => {
        await clock.advance(20_000);
        expect([site.process.failure, site.process.agent.phase.name]).to.deep.equal([undefined, "in-sync"]);
        sections[`Rows ${stage}`] = rowsText(site.sw);
        sections[`Calls ${stage}`] = callsText(site.server.requests.splice(0));
        sections[`Flows ${stage}`] = flows ? difference(flows, flowsText(site.sw)) : flowsText(site.sw);
        flows = flowsText(site.sw);
      };
      site = new Site(host.ini);
      host.build(site);
      site.start();
      await record("after the first start");
      host.change(site);
      await record("after changes");
      site.process.kill();
      host.changeMore(site);
      const plan = await planOf(site, clock);
      site.server.requests.length = 0;
      site.start();
      await record("after more changes and a restart");
      expectRecorded(name, sections);
      expectRecorded(`${name}.plan`, { "Before the restart": renderPlan(plan, { flows: true }) });
    });
  }
});
