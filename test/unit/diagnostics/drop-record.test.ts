import { expect } from "chai";
import { DropRecord } from "../../../src/diagnostics/drop-record.js";

const MINUTE = 60_000;
const START = Date.parse("2030-01-01T00:00:00Z");
const PORT = { portId: "p", reason: "no-ingress-rule", mac: "fa:16:3e:00:00:01", groupId: "g" } as const;

function sample(time: number, sourcePort: number, port: number, established = false) {
  const source = { mac: "fa:16:3e:00:00:02", address: "10.0.0.2", port: sourcePort };
  return {
    time,
    established,
    packet: { protocol: "tcp", source, destination: { mac: PORT.mac, address: "10.0.0.1", port } },
  };
}

describe("the record of drops", () => {
  it("keeps a day of steady drops in 48 periods, loses no count, and is finest for the newest", () => {
    const record = new DropRecord();
    for (let minute = 0; minute < 1440; minute++) record.count(PORT, 10, START + minute * MINUTE);
    const saved = DropRecord.parse(record.save(START + 1440 * MINUTE))!;
    const { packets, periods } = saved.report({})[0]!;
    expect([packets, periods.length, periods.at(-1)!.packets]).to.deep.equal([14_400, 48, 10]);
  });

  it("keeps a rare event's minute and sample, and forgets it after three days", () => {
    const record = new DropRecord();
    for (const minute of [192, 500, 900]) {
      record.count(PORT, minute, START + minute * MINUTE);
      record.sample(PORT, sample(START + minute * MINUTE, 1, minute));
    }
    const [night] = record.report({ since: START + 190 * MINUTE, until: START + 195 * MINUTE });
    expect(night!.packets).to.equal(192);
    expect(night!.samples.map(({ toAllow }) => toAllow)).to.deep.equal([
      "openstack security group rule create --ingress --protocol tcp --dst-port 192 --remote-ip 10.0.0.2/32 g",
    ]);
    record.save(START + (3 * 1440 + 600) * MINUTE);
    expect(record.report({})[0]!.packets).to.equal(900);
  });

  it("shows one sample of packets that need the same rule, and advises none for a reply", () => {
    const record = new DropRecord();
    for (let n = 1; n < 9; n++) record.sample(PORT, sample(START + n, n, 22));
    record.sample(PORT, sample(START + 9, 80, 5000, true));
    const { samples } = record.report({})[0]!;
    expect(samples.map(({ packet, toAllow }) => [packet.source.port, toAllow !== null])).to.deep.equal([
      [80, false],
      [8, true],
    ]);
  });

  it("stays bounded however many ports come and go", () => {
    const record = new DropRecord();
    for (let minute = 0; minute < 10; minute++)
      for (let n = 0; n < 2900; n++) record.count({ ...PORT, portId: String(n) }, 1, START + minute * MINUTE);
    for (let n = 0; n < 500; n++) record.count({ ...PORT, portId: `new ${n}` }, 1, START + 10 * MINUTE);
    record.save(START + 11 * MINUTE);
    const all = record.report({});
    expect(all).to.have.length(3000);
    expect(all.flatMap(({ periods }) => periods).length).to.be.at.most(12_000);
  });

  it("takes no file that is damaged or of another format", () => {
    for (const text of ["", "{", '{"format":2,"counters":{},"series":[]}'])
      expect(DropRecord.parse(text)).to.equal(undefined);
  });
});
