import { expect } from "chai";
import { redactText } from "../../../src/cli/redact.js";
import { REST_MS } from "../../../src/features/metadata/addresses.js";
import { FakeTimers } from "../support/fake-timers.js";
import { uuid } from "../support/objects.js";
import { bootInstance, METADATA_PATH, prepareMetadata } from "./hosts.js";
import type { SimulatedProxy } from "./metadata-proxy.js";
import { flowsText } from "./recording.js";
import { Site, tapOf } from "./site.js";

describe("the metadata_path extension, with one provider address", () => {
  let clock: FakeTimers, site: Site, proxy: SimulatedProxy;
  const ADDRESS = "240.0.0.2";
  const rowOf = (n: number) => site.sw.ports().find(({ name }) => name === tapOf(uuid(n)))!;
  const instanceAt = (address: string) => proxy.guests?.get(address)?.split("/")[0];
  const translates = () => flowsText(site.sw).some((flow) => flow.includes(`${ADDRESS}->ip_src`));

  beforeEach(() => {
    clock = new FakeTimers().install();
    site = new Site(`${METADATA_PATH}\n[metadata]\nprovider_cidr = 240.0.0.0/30`);
    proxy = prepareMetadata(site);
    bootInstance(site, 1);
  });

  afterEach(async () => {
    site.process.kill();
    await clock.advance(0);
    clock.uninstall();
  });

  it("neither lets a port's requests through nor reports it up until the proxy knows it", async () => {
    proxy.refusal = "cannot bind socket";
    site.start();
    await clock.advance(10_000);
    expect([site.statusOf(uuid(1)), translates()]).to.deep.equal(["DOWN", false]);
    expect(JSON.stringify(site.process.agent.phase)).to.match(/out-of-sync.*cannot bind socket/);
    proxy.refusal = undefined;
    await clock.advance(10_000);
    expect([site.statusOf(uuid(1)), translates(), site.process.agent.phase.name]).to.deep.equal([
      "ACTIVE",
      true,
      "in-sync",
    ]);
  });

  it("gives an address to another port only after its rest, which a crash does not shorten", async () => {
    site.start();
    await clock.advance(10_000);
    expect(instanceAt(ADDRESS)).to.equal(uuid(0xb01));
    site.unplug(uuid(1));
    bootInstance(site, 2);
    await clock.advance(10_000);
    site.process.kill();
    site.start();
    await clock.advance(REST_MS - 20_000);
    expect([instanceAt(ADDRESS), rowOf(2).otherConfig.provider_ip, translates()]).to.deep.equal([
      undefined,
      undefined,
      false,
    ]);
    await clock.advance(40_000);
    expect([instanceAt(ADDRESS), rowOf(2).otherConfig.provider_ip, translates()]).to.deep.equal([
      uuid(0xb02),
      ADDRESS,
      true,
    ]);
    expect(proxy.starts).to.equal(1);
  });

  it("lets neither port keep an address that two have recorded", async () => {
    bootInstance(site, 2);
    const edit = { otherConfig: { provider_ip: ADDRESS } };
    site.sw.transact([1, 2].map((n) => ({ kind: "edit-port", port: rowOf(n).uuid, edit })));
    site.start();
    await clock.advance(10_000);
    expect([proxy.guests?.size, translates()]).to.deep.equal([0, false]);
  });

  it("has the Python agent's signatures left out of a support bundle", () => {
    site.start();
    const line = "http-request set-header X-Instance-ID-Signature ";
    expect(redactText(`${line}${"0a".repeat(32)}`, [])).to.equal(`${line}***`);
  });
});
