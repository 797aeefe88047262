import { expect } from "chai";
import { Int } from "../../../src/pipeline/tables.js";
import * as lab from "../../lab/index.js";
import { createLog, waitLogged, type Stage } from "./stage.js";

export function logScenarios(stage: () => Stage): void {
  const { cloud } = lab;

  it("logs what a logged group allows through a remote group, even if another group is tried first", async () => {
    const { host, network, client, group, lines } = stage();
    const groups = [await cloud.group(), await cloud.group()].sort((a, b) => a.id.localeCompare(b.id));
    const udp = (port: number) => ({ protocol: "udp", port_range_min: port, port_range_max: port });
    await cloud.rule(groups[0]!, { ...udp(lab.OPEN_PORT), port_range_max: lab.CLOSED_PORT });
    await cloud.rule(groups[1]!, { ...udp(lab.OPEN_PORT), remote_group_id: group.id });
    const log = await createLog({ resource_id: groups[1]!.id, event: "ACCEPT" });
    const guest = await host.guest(network, { groups });

    await lab.waitAnswers(client, guest, { port: lab.CLOSED_PORT });
    expect(await waitLogged(stage(), [client, guest], "ACCEPT")).to.include(`log_resource_ids=['${log.id}']`);
    const own = () => lines().filter((line) => line.includes(`vm_port=${guest.id}`) && line.includes(client.ip));
    expect(own().filter((line) => line.includes(`dst_port=${lab.CLOSED_PORT}`))).to.deep.equal([]);
    const { stdout } = await host.holdfast("trace", guest.id, "--from", client.ip, "--udp", `${lab.CLOSED_PORT}`);
    expect(stdout).to.include("udp 7000-7001");

    const isLogged = async () =>
      (await host.countFlows("br-int", `table=${Int.acceptLogging.id},reg5=${await guest.ofport()}`)) > 0;
    expect(await isLogged()).to.equal(true);
    await cloud.update("log/logs", log, { enabled: false });
    await lab.waitFor("the log's flows to go", async () => !(await isLogged()));
    expect(await lab.answers(client, guest)).to.equal(true);
  });

  it("logs one line for a connection, and every port of a project for a log without a subject", async () => {
    const { client, server, lines } = stage();
    const talk = await lab.Conversation.open("tcp", client, server, { sourcePort: 19_000 });
    for (let i = 0; i < 3; i++) expect(await talk.alive()).to.equal(true);
    await waitLogged(stage(), [client, server], "ACCEPT");
    expect(lines().filter((line) => /_port=19000,/.test(line))).to.have.length(1);

    const log = await createLog({ event: "DROP" });
    expect(await waitLogged(stage(), [server, client], "DROP")).to.include(log.id);
    await cloud.delete("log/logs", log);
  });

  it("logs each packet of a quiet port beside a flooded one", async () => {
    const { client, server, lines } = stage();
    const log = await createLog({ target_id: client.id, event: "DROP" });
    await waitLogged(stage(), [server, client], "DROP");
    const dropsOf = (guest: lab.Guest) => lines().filter((line) => line.includes(`vm_port=${guest.id}`)).length;
    const [busyBefore, flood] = [
      dropsOf(server),
      new lab.Stream(client, server, { port: lab.CLOSED_PORT, everyMs: 1 }),
    ];
    await lab.waitFor("the flood's lines", () => dropsOf(server) > busyBefore + 100);
    const ports = Array.from({ length: 10 }, (_, i) => 19_100 + i);
    for (const sourcePort of ports)
      await lab.answers(server, client, { port: lab.CLOSED_PORT, sourcePort, seconds: 0.1 });
    await lab.waitFor("the quiet port's lines", () =>
      ports.every((port) => lines().some((line) => line.includes(`src_port=${port},`))),
    );
    await flood.stop();
    await cloud.delete("log/logs", log);
  });
}
