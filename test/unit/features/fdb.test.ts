import { expect } from "chai";
import { EMPTY_FDB, withoutPeers, withPeers } from "../../../src/features/tunnels/fdb.js";
import type { Ip, Mac } from "../../../src/model/values.js";

const [OLD, NEW] = ["198.51.100.2", "198.51.100.3"] as Ip[];
const GUEST = { mac: "fa:16:3e:00:00:01" as Mac, ip: "10.0.0.1" as Ip };
const at = (peer: Ip, ...entries: { mac: Mac; ip: Ip }[]) => [{ peer, floods: false, entries }];

describe("a forwarding database", () => {
  const table = withPeers(EMPTY_FDB, at(OLD!, GUEST));

  it("keeps a migrated port when the old host's removal comes last", () => {
    const after = withoutPeers(withPeers(table, at(NEW!, GUEST)), at(OLD!, GUEST));
    expect([...after]).to.deep.equal([[NEW, { floods: false, entries: [GUEST] }]]);
  });

  it("floods to both hosts of a port that one message lists twice, or keeps the place that it knew", () => {
    const both = [OLD!, NEW!].map((peer) => ({ peer, floods: true, entries: [GUEST] }));
    const flooded = { floods: true, entries: [] };
    expect([...withPeers(EMPTY_FDB, both).values()]).to.deep.equal([flooded, flooded]);
    expect([...withPeers(table, both).values()]).to.deep.equal([{ floods: true, entries: [GUEST] }, flooded]);
  });

  it("is the same after a repeated message", () => {
    expect([...withPeers(table, at(OLD!, GUEST))]).to.deep.equal([...table]);
  });

  it("gives an address to the MAC that was announced last", () => {
    const successor = { ...GUEST, mac: "fa:16:3e:00:00:02" as Mac };
    expect(withPeers(table, at(OLD!, successor)).get(OLD!)?.entries).to.deep.equal([successor]);
  });

  it("keeps a MAC until its last address has gone", () => {
    const second = { ...GUEST, ip: "fd00::1" as Ip };
    const after = withoutPeers(withPeers(table, at(OLD!, second)), at(OLD!, GUEST));
    expect(after.get(OLD!)?.entries).to.deep.equal([second]);
  });

  it("removes a MAC that was inherited without an address", () => {
    const adopted = withPeers(EMPTY_FDB, [{ peer: OLD!, floods: false, entries: [{ mac: GUEST.mac }] }]);
    expect(withoutPeers(adopted, at(OLD!, GUEST)).size).to.equal(0);
  });
});
