import { expect } from "chai";
import { FdbCache } from "../../../src/features/tunnels/fdb-cache.js";
import type { LocalNetwork } from "../../../src/model/host.js";
import type { Ip } from "../../../src/model/values.js";
import { uuid } from "../support/objects.js";
import { settingsWith } from "../support/settings.js";

const PEER = "198.51.100.2" as Ip;
const segment = { type: "vxlan", segmentationId: 1001 } as const;
const NETWORK: LocalNetwork = { networkId: uuid(1), segment, localVlan: 1, ports: [] };
const awaited = (): boolean => true;

describe("the peers of a network whose last port is unplugged", () => {
  it("do not pass to another network that gets its segmentation id", async () => {
    const peers = new FdbCache(settingsWith("").tunnels!);
    peers.plan([NETWORK]);
    await peers.beginQuestion(segment)(() => Promise.resolve(new Map([[PEER, { floods: true, entries: [] }]])));
    expect([...peers.plan([], awaited).peers.get("vxlan")!]).to.deep.equal([PEER]);
    const heir = { ...NETWORK, networkId: uuid(2) };
    expect([...peers.plan([heir], awaited).peers.get("vxlan")!]).to.deep.equal([]);
    expect(peers.plan([heir], awaited).unreachable).to.deep.equal([1]);
  });

  it("keep no other tunnel port, though its table never came", () => {
    const peers = new FdbCache(settingsWith("").tunnels!);
    expect(peers.plan([NETWORK]).complete).to.equal(false);
    expect(peers.plan([], awaited).complete).to.equal(true);
  });

  it("are all the endpoints without l2population, awaited or not", async () => {
    const peers = new FdbCache(settingsWith("[agent]\nl2_population = false").tunnels!);
    expect(peers.plan([]).complete).to.equal(false);
    await peers.register("vxlan", () => Promise.resolve([PEER]));
    peers.plan([NETWORK]);
    expect([...peers.plan([]).peers.get("vxlan")!]).to.deep.equal([PEER]);
    expect([...peers.plan([NETWORK]).fdbs.get("vxlan/1001")!.keys()]).to.deep.equal([PEER]);
    expect(peers.plan([NETWORK]).unreachable).to.deep.equal([]);
  });
});
