import { expect } from "chai";
import * as lab from "../lab/index.js";
import { packTarball, publishGit, serveRegistry } from "../lab/packages.js";

// The .deb is tried in service.test.ts.
describe("an installation by npm", () => {
  const cloud = lab.useCloud();
  let network: lab.Network, group: lab.Resource, registry: lab.Env;

  before(async () => {
    [network, group, registry] = await Promise.all([
      cloud.network("vlan"),
      cloud.group(lab.OPEN_RULES),
      serveRegistry(),
    ]);
  });

  async function expectWorkingAgent(command: string) {
    const host = await cloud.host({ agent: [command, "run"] });
    const [a, b] = await Promise.all([1, 2].map(() => host.guest(network, { groups: [group] })));
    await lab.waitAnswers(a!, b!);
    expect(await lab.answers(a!, b!, { port: lab.CLOSED_PORT })).to.equal(false);
    await host.run(`${command} status --wait 60`);
  }

  it("from the tarball of npm pack gives a working agent, and its unit", async () => {
    const prefix = lab.scratch("from-tarball");
    await lab.run(["npm", "install", "--global", `--prefix=${prefix}`, await packTarball()], registry);
    await expectWorkingAgent(`${prefix}/bin/holdfast`);
    await lab.sh(
      `cmp ${prefix}/lib/node_modules/holdfast/systemd/holdfast.service '${lab.CHECKOUT}/systemd/holdfast.service'`,
    );
  });

  it("from a git URL gives a working agent", async () => {
    const prefix = lab.scratch("from-git");
    await lab.run(["env", "--chdir=/", "npm", "install", `--prefix=${prefix}`, await publishGit()], registry);
    await expectWorkingAgent(`${prefix}/node_modules/.bin/holdfast`);
  });
});
