import { setImmediate as settle } from "node:timers/promises";
import { expect } from "chai";
import type { Manager } from "../../../src/agent/feature.js";
import { ServerTasks } from "../../../src/agent/server-tasks.js";
import { dvr } from "../../../src/features/dvr/index.js";
import { CallTimeout, type Message } from "../../../src/messaging/session.js";
import type { Host } from "../../../src/model/host.js";
import { NeutronApi } from "../../../src/neutron/api.js";
import type { Server } from "../../../src/neutron/link.js";
import { TaskRunner } from "../../../src/tasks/task.js";
import { managerOf } from "../support/features.js";
import { HOST, recordingLog, settingsWith } from "../support/settings.js";

const settings = settingsWith("[agent]\nenable_distributed_routing = true");
const mac = (number: number) => `fa:16:3f:00:00:0${number}`;
const hostOf = (number: number) => (number === 1 ? HOST : `compute${number}`);
const rows = (...numbers: number[]) => numbers.map((n) => ({ host: hostOf(n), mac_address: mac(n) }));

describe("the list of DVR MACs", () => {
  let feature: Manager, runner: TaskRunner;
  afterEach(() => runner.stop());

  function start() {
    const calls: { method: string; resolve: (reply: unknown) => void; reject: (error: Error) => void }[] = [];
    const api = new NeutronApi(
      HOST,
      ({ method }) => new Promise((resolve, reject) => calls.push({ method, resolve, reject })),
    );
    const server = { state: { kind: "connecting" }, api, reader: api, on() {} };
    runner = new TaskRunner(recordingLog());
    const tasks = new ServerTasks(server as unknown as Server, runner, recordingLog(), () => {});
    let hear: (message: Message) => void;
    feature = managerOf(dvr, {
      settings,
      subscribe: (_, handle) => (hear = handle),
      readTask: (job, work) => tasks.read(job, work),
      reportTask: (job, work) => tasks.report(job, work),
    });
    void runner.run();
    return {
      calls,
      async ready() {
        server.state = { kind: "ready" };
        feature.invalidate!();
        tasks.resume();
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
        hear({ topic: "dvr", via: "fanout", method: "dvr_mac_address_update", args: { dvr_macs: rows(...numbers) } });
        await settle();
      },
    };
  }

  function others(): number[] {
    const host = { settings, view: { bridges: new Map() }, networks: [] } as unknown as Host;
    return feature.compile!(host, []).flows!.flatMap(({ owner: { name } }) =>
      name.startsWith("dvr-mac/") ? Number(name.at(-1)) : [],
    );
  }

  it("holds the first write until it is known, and asks nothing before the server has answered", async () => {
    const server = start();
    await settle();
    expect(server.calls).to.be.empty;
    await server.ready();
    await server.answer(new CallTimeout("no reply"));
    expect(feature.waitingFor!()).to.include("no reply");
    await server.ready();
    await server.answer(rows(1, 2));
    expect([feature.waitingFor!(), others(), server.calls]).to.deep.equal([undefined, [2], []]);
  });

  it("has a MAC allocated only for a host without one", async () => {
    const server = start();
    await server.ready();
    await server.answer(rows(2));
    await server.announce(1, 2);
    expect(feature.waitingFor!()).to.be.a("string");
    expect(await server.answer({ mac_address: "FA-16-3F-00-00-01" })).to.equal("get_dvr_mac_address_by_host");
    expect([feature.waitingFor!(), others()]).to.deep.equal([undefined, [2]]);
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
    expect([feature.waitingFor!(), others()]).to.deep.equal([undefined, [2, 3]]);
    await server.ready();
    await server.answer(rows(1, 2));
    expect(others()).to.deep.equal([2]);
  });
});
