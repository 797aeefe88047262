import { EventEmitter } from "node:events";
import { setImmediate as settle } from "node:timers/promises";
import { expect } from "chai";
import { DistributedRouting } from "../../../src/agent/features/distributed-routing.js";
import type { World } from "../../../src/agent/world.js";
import { CallTimeout } from "../../../src/messaging/session.js";
import type { Host } from "../../../src/model/host.js";
import { createCall } from "../../../src/neutron/rpc.js";
import { HOST, recordingLog, settingsWith } from "../support/settings.js";

const settings = settingsWith("[agent]\nenable_distributed_routing = true");
const mac = (number: number) => `fa:16:3f:00:00:0${number}`;
const hostOf = (number: number) => (number === 1 ? HOST : `compute${number}`);
const rows = (...numbers: number[]) => numbers.map((n) => ({ host: hostOf(n), mac_address: mac(n) }));

describe("the list of DVR MACs", () => {
  let feature: DistributedRouting;
  afterEach(() => feature.stop());

  function start() {
    const calls: { method: string; resolve: (reply: unknown) => void; reject: (error: Error) => void }[] = [];
    const call = createCall(({ method }) => new Promise((resolve, reject) => calls.push({ method, resolve, reject })));
    const link = Object.assign(new EventEmitter(), { state: { kind: "connecting" }, api: { call } });
    const world = { settings, log: recordingLog(), link: link as unknown as World["link"] };
    feature = new DistributedRouting(world, () => undefined);
    return {
      calls,
      async ready() {
        link.state = { kind: "ready" };
        link.emit("ready");
        await settle();
      },
      async answer(reply: unknown) {
        const next = calls.shift()!;
        if (reply instanceof Error) next.reject(reply);
        else next.resolve(reply);
        await settle();
        return next.method;
      },
      async announce(...numbers: number[]) {
        link.emit("notice", { kind: "dvr-macs", macs: numbers.map((n) => ({ host: hostOf(n), mac: mac(n) })) });
        await settle();
      },
    };
  }

  function others(): number[] {
    const host = { settings, view: { bridges: new Map() }, networks: [] } as unknown as Host;
    return feature.parts(host).flatMap(({ owner }) => (owner.startsWith("dvr-mac/") ? Number(owner.at(-1)) : []));
  }

  it("holds the first write until it is known, and asks nothing before the server has answered", async () => {
    const server = start();
    await settle();
    expect(server.calls).to.be.empty;
    await server.ready();
    await server.answer(new CallTimeout("no reply"));
    expect(feature.lacks()).to.include("no reply");
    await server.ready();
    await server.answer(rows(1, 2));
    expect([feature.lacks(), others(), server.calls]).to.deep.equal([undefined, [2], []]);
  });

  it("has a MAC allocated only for a host without one", async () => {
    const server = start();
    await server.ready();
    await server.answer(rows(2));
    await server.announce(1, 2);
    expect(feature.lacks()).to.be.a("string");
    expect(await server.answer({ mac_address: "FA-16-3F-00-00-01" })).to.equal("get_dvr_mac_address_by_host");
    expect([feature.lacks(), others()]).to.deep.equal([undefined, [2]]);
  });

  it("keeps a host that is announced while an older reply is on its way", async () => {
    const server = start();
    await server.ready();
    await server.announce(1, 2, 3);
    await server.answer(rows(1, 2));
    expect(others()).to.have.members([2, 3]);
  });

  it("drops a host on the server's answer alone, and not on a late announcement or a failure", async () => {
    const server = start();
    await server.ready();
    await server.answer(rows(1, 2, 3));
    await server.announce(1, 2);
    await server.answer("nonsense");
    expect([feature.lacks(), others()]).to.deep.equal([undefined, [2, 3]]);
    await server.ready();
    await server.answer(rows(1, 2));
    expect(others()).to.deep.equal([2]);
  });
});
