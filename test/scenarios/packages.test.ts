import { expect } from "chai";
import * as lab from "../lab/index.js";
import { buildPackage, packTarball, publishGit, serveRegistry } from "../lab/packages.js";

// The .deb is also tried under systemd, and the image in containers.test.ts.
describe("an installation", () => {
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
    const host = await cloud.host({ agent: [...lab.words(command), "run"] });
    const [a, b] = await Promise.all([1, 2].map(() => host.guest(network, { groups: [group] })));
    await lab.waitAnswers(a!, b!);
    expect(await lab.answers(a!, b!, { port: lab.CLOSED_PORT })).to.equal(false);
    await host.run(`${command} status --wait 60`);
  }

  async function rootWithoutNode(release: lab.Release, name: string): Promise<string> {
    const root = await lab.copyOfRoot(release, name);
    expect((await lab.attempt(["chroot", root, "sh", "-c", "command -v node"])).stdout).to.equal("");
    return root;
  }

  for (const [release, debian] of [
    ["zed", 12],
    ["epoxy", 13],
  ] as const) {
    it(`from the .deb gives a working agent on a Debian ${debian} that has no Node.js`, async () => {
      const root = await rootWithoutNode(release, `deb-${release}`);
      await lab.run(["chroot", root, "dpkg", "--install", await buildPackage("deb")]);
      await expectWorkingAgent(`chroot ${root} holdfast`);
    });
  }

  it("from the .rpm gives a working agent, its manual, completion and licences, and is removed whole", async () => {
    const root = await rootWithoutNode("zed", "rpm");
    const inside = (script: string) => lab.run(["chroot", root, "bash", "-ec", script]);
    // A Debian root's own packages are not in rpm's database.
    await inside(`rpm --install --nodeps ${await buildPackage("rpm")}`);
    expect(await inside("zcat /usr/share/man/man1/holdfast.1.gz")).to.contain(".SS holdfast take\\-over");
    expect(await inside("cat /usr/lib/holdfast/LICENSE.node")).to.contain("Node.js is licensed");
    const complete = 'COMP_WORDS=(holdfast restart --dr) COMP_CWORD=2; _holdfast; echo "${COMPREPLY[@]}"';
    expect(await inside(`. /usr/share/bash-completion/completions/holdfast; ${complete}`)).to.equal("--dry-run");
    await expectWorkingAgent(`chroot ${root} holdfast`);
    await inside("rpm --erase holdfast");
    expect(await inside("find /etc /usr -name '*holdfast*'")).to.equal("");
  });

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
