import { expect } from "chai";
import { DESERTED_MS, trunks, VACANCY_MS } from "../../../src/features/trunks/index.js";
import type { Host } from "../../../src/model/host.js";
import type { BridgeRow, PortRow, RowChange, SwitchView } from "../../../src/model/switch.js";
import { FakeTimers } from "../support/fake-timers.js";
import { managerOf } from "../support/features.js";

const NAME = "tbr-0123abcd-4";

describe("a trunk bridge without a guest", () => {
  let timers: FakeTimers;
  beforeEach(() => (timers = new FakeTimers().install()));
  afterEach(() => timers.uninstall());

  /** Returns a function that makes one pass over a bridge with these ports, and returns all that has been written. */
  function agentWith(name: string) {
    const written: RowChange[] = [];
    const manager = managerOf(trunks, { cache: { resources: {} } as never });
    const bridge = (name: string, ports: string[]): [string, BridgeRow] => {
      const rows = [name, ...ports].map(
        (port) => [port, { name: port, interfaces: [] } as unknown as PortRow] as const,
      );
      return [name, { uuid: name, name, ports: new Map(rows) } as unknown as BridgeRow];
    };
    return async (...ports: string[]) => {
      const view = { bridges: new Map([bridge("br-int", []), bridge(name, ports)]) } as unknown as SwitchView;
      manager.observe!(view, {} as never);
      written.push(
        ...manager.compile!({} as Host, []).lateRows!.flatMap(({ changes }) =>
          changes.filter((change) => change !== undefined),
        ),
      );
      return written;
    };
  }

  it("is removed half a minute after its guest has left, and waits a whole minute for its first", async () => {
    const pass = agentWith(NAME);
    await pass();
    await timers.advance(VACANCY_MS - 1);
    expect(await pass()).to.deep.equal([]);
    await pass("tap1");
    await pass();
    await timers.advance(DESERTED_MS - 1);
    expect(await pass()).to.deep.equal([]);
    await timers.advance(1);
    expect(await pass()).to.deep.equal([{ kind: "delete-bridge", bridge: NAME, ports: [undefined] }]);
  });

  it("is not confused with an operator's bridge of a like name", async () => {
    const pass = agentWith("tbr-uplink");
    await pass();
    await timers.advance(VACANCY_MS);
    expect(await pass()).to.deep.equal([]);
  });
});
