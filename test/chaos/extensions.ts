// Each host runs fdb, log, dhcp and local_ip. A guest keeps talking to a local IP, while subnets and logs change.
import { readFileSync } from "node:fs";
import { DhcpClient } from "../lab/dhcp-clients.js";
import * as lab from "../lab/index.js";
import { associate, createLog, entriesOf, waitLogged } from "../scenarios/extensions/stage.js";
import type { Changes, Feature } from "./feature.js";
import type { Route, Site, Stage } from "./stage.js";

const NIC = "eth1";
const FILE = `${lab.scratch("packet-log")}/chaos.log`;

interface Served {
  site: Site;
  client: lab.Guest;
  server: lab.Guest;
  localIp: { ip: string };
}

export class Extensions implements Feature {
  static readonly config = {
    agent: { extensions: "fdb,log,dhcp,local_ip" },
    fdb: { shared_physical_device_mappings: `physnet1:${NIC}` },
    network_log: { local_output_log_base: FILE },
    local_ip: { static_nat: true },
  };
  readonly routes: Route[];
  private nameserver = 0;
  private projectLog?: lab.Resource;

  private constructor(
    private readonly stage: Stage,
    private readonly network: lab.Network,
    private readonly served: readonly Served[],
  ) {
    this.routes = served.map(({ site, client, server, localIp }) => ({
      pair: [client, { name: server.name, ip: localIp.ip }],
      sites: [site],
    }));
  }

  static async build(stage: Stage): Promise<Extensions> {
    const network = await lab.cloud.network("vlan", { dhcp: true });
    const serve = async (site: Site): Promise<Served> => {
      const boot = () => site.host.guest(network, { groups: [stage.group] });
      const [client, server] = await Promise.all([boot(), boot()]);
      await createLog({ target_id: server.id, event: "DROP" });
      const localIp = await associate(network, server);
      await lab.waitAnswers(client, localIp);
      return { site, client, server, localIp };
    };
    const extensions = new Extensions(stage, network, await Promise.all(stage.sites.map(serve)));
    await extensions.changeNameserver();
    return extensions;
  }

  changes(): Changes {
    return {
      "change a name server": () => this.changeNameserver(),
      "add or delete a log": () => this.toggleLog(),
      "add and delete a local IP": () => this.addAndDelete(),
    };
  }

  async settled(): Promise<void> {
    const lines = () => readFileSync(FILE, "utf8").split("\n").slice(-1000);
    for (const { site, client, server } of this.served) {
      const offer = () => DhcpClient.udhcpc(client).once("bound");
      await lab.waitFor("the last name server", async () => (await offer()).dns === `203.0.113.${this.nameserver}`);
      await waitLogged({ lines }, [client, server], "DROP");
      await lab.waitFor("the NIC's entries", async () => (await entriesOf(site.host, NIC)).includes(server.mac));
    }
  }

  private async changeNameserver(): Promise<void> {
    this.nameserver = (this.nameserver % 250) + 1;
    await lab.cloud.update("subnets", this.network.subnets[0]!, { dns_nameservers: [`203.0.113.${this.nameserver}`] });
  }

  private async toggleLog(): Promise<void> {
    const { projectLog } = this;
    this.projectLog = projectLog ? undefined : await createLog({ event: "ACCEPT" });
    if (projectLog) await lab.cloud.delete("log/logs", projectLog);
  }

  private async addAndDelete(): Promise<void> {
    const { server } = this.stage.dice.pick(this.served);
    const localIp = await associate(this.network, server);
    await lab.cloud.delete(`local_ips/${localIp.id}/port_associations`, server);
    await lab.cloud.delete("local_ips", localIp);
  }
}
