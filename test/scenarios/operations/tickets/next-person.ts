import { appendFileSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { expect } from "chai";
import type { PortStatus } from "../../../../src/control/shapes.js";
import * as lab from "../../../lab/index.js";
import { a, b, files, host, json, NAME, prometheus, PROMETHEUS, waitHistory } from "./stage.js";

export function nextPersonTickets(): void {
  it("every query of the dashboard has had an answer tonight", async () => {
    const { panels } = JSON.parse(readFileSync(`${lab.CHECKOUT}/etc/grafana-dashboard.json`, "utf8"));
    const ask = async (expr: string) => {
      const query = expr.replaceAll("$instance", ".*").replaceAll("$__rate_interval", "10m");
      const end = Date.now() / 1000;
      const search = new URLSearchParams({ query, start: String(end - 600), end: String(end), step: "0.5" });
      const answer = (await (await fetch(`http://${PROMETHEUS}/api/v1/query_range?${search}`)).json()) as {
        status: string;
        data: { result: { values: [number, string][] }[] };
      };
      expect(answer.status, query).to.equal("success");
      return answer.data.result.some(({ values }) => values.some(([, value]) => value !== "NaN"));
    };
    await host.run("ip link set eth1 down");
    try {
      for (const { title, targets } of panels as { title: string; targets: { expr: string }[] }[])
        for (const { expr } of targets) await prometheus.until(`an answer for "${title}"`, () => ask(expr));
    } finally {
      await host.run("ip link set eth1 up");
    }
  });

  it("the next person gets a bundle without a secret, also of a dead agent", async () => {
    const folder = lab.scratch("bundles");
    const url = String(host.config.DEFAULT!.transport_url);
    appendFileSync(
      String(host.config.DEFAULT!.log_file),
      `DEBUG transport_url = ${url}\nDEBUG shared_secret = sesame\n`,
    );
    await host.vsctl("set Interface eth2 options:psk=sesame");
    async function bundle(name: string): Promise<Record<string, string>> {
      await json(0, "support-bundle", `${folder}/${name}.tar.gz`, ...files());
      expect(statSync(`${folder}/${name}.tar.gz`).mode & 0o777).to.equal(0o600);
      await lab.sh(`cd ${folder}; mkdir ${name}; tar -xzf ${name}.tar.gz -C ${name} --strip-components=1`);
      const parts = readdirSync(`${folder}/${name}`).map((file) => [
        file,
        readFileSync(`${folder}/${name}/${file}`, "utf8"),
      ]);
      for (const [file, content] of parts) {
        expect(content, file)
          .to.not.contain("sesame")
          .and.not.contain(`:${new URL(url).password}@`);
        if (file!.endsWith(".json")) JSON.parse(content!);
      }
      return Object.fromEntries(parts);
    }
    const live = await bundle("live");
    expect(JSON.parse(live["ports.json"]!).ports.map(({ name }: PortStatus) => name)).to.include(NAME);
    expect(JSON.parse(live["settings.json"]!)).to.have.nested.property("settings.messaging.hosts[0].password", "***");
    expect(live).to.include.keys("status.json", "flows.json", "versions.json");
    await json(2, "support-bundle", `${folder}/live.tar.gz`, ...files());

    await host.agent.stop();
    const dead = await bundle("dead");
    for (const file of ["rows.json", "history.json", "drops.json", "log.txt"])
      expect(dead[file], file).to.contain(b.id);
    expect(dead["flows-br-int.txt"]).to.contain(b.mac);
    expect(dead["manifest.json"]).to.contain("The agent is not running");
  });

  it("a state directory that is damaged or cannot be written harms nothing else", async () => {
    await host.agent.kill();
    writeFileSync(`${host.stateDir}/drops.json`, '{"format":1,"series":[{');
    appendFileSync(`${host.stateDir}/history.jsonl`, '{"format":1,"time":"20');
    const since = new Date().toISOString();
    host.startAgent();
    await lab.waitInSync(host);
    await waitHistory("starts on", "--since", since);

    rmSync(host.stateDir, { recursive: true });
    writeFileSync(host.stateDir, "");
    await b.update({ admin_state_up: false });
    await host.waitLog(/Cannot keep history.jsonl yet/);
    await b.update({ admin_state_up: true });
    await lab.waitAnswers(a, b);
    rmSync(host.stateDir);
    await b.update({ allowed_address_pairs: [] });
    await waitHistory("administratively disabled", b.id);
  });
}
