import { expect } from "chai";
import { Peers } from "../../../src/agent/peers.js";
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
    const peers = new Peers(settingsWith("").tunnels);
    peers.plan([NETWORK]);
    await peers.beginQuestion(segment)(() => Promise.resolve(new Map([[PEER, { floods: true, entries: [] }]])));
    expect([...peers.plan([], awaited).peers.get("vxlan")!]).to.deep.equal([PEER]);
    const heir = { ...NETWORK, networkId: uuid(2) };
    expect([...peers.plan([heir], awaited).peers.get("vxlan")!]).to.deep.equal([]);
    expect(peers.reaches(heir)).to.equal(false);
  });

  it("keep no other tunnel port, though its table never came", () => {
    const peers = new Peers(settingsWith("").tunnels);
    expect(peers.plan([NETWORK]).peersComplete).to.equal(false);
    expect(peers.plan([], awaited).peersComplete).to.equal(true);
  });

  it("are all the endpoints without l2population, awaited or not", async () => {
    const peers = new Peers(settingsWith("[agent]\nl2_population = false").tunnels);
    expect(peers.plan([]).peersComplete).to.equal(false);
    await peers.register("vxlan", () => Promise.resolve([PEER]));
    peers.plan([NETWORK]);
    expect([...peers.plan([]).peers.get("vxlan")!]).to.deep.equal([PEER]);
    expect([...peers.plan([NETWORK]).remotes.get("vxlan/1001")!.keys()]).to.deep.equal([PEER]);
    expect(peers.reaches(NETWORK)).to.equal(true);
  });
});
