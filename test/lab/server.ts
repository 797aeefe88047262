import { writeFileSync } from "node:fs";
import { connect } from "amqplib";
import { API_PORT } from "./api.js";
import type { Broker } from "./broker.js";
import { Daemon } from "./daemon.js";
import type { Database } from "./database.js";
import { type Ini, mergeIni, writeIni } from "./ini.js";
import { CONTROLLER, LOGS, RELEASE, type Release, scratch } from "./place.js";
import { enterRelease } from "./releases.js";
import { Service } from "./service.js";
import { listening, waitFor } from "./wait.js";

/** From Neutron 27 on, the API and the RPC workers are two programs. One process group makes them one service. */
const API_AND_RPC = `
  uwsgi --plugins python3 --http-socket ${CONTROLLER}:${API_PORT} --module neutron.wsgi.api:application --pyargv "$*" \
    --need-app --enable-threads --listen 1024 --buffer-size 65535 --set start-time=$(date +%s) &
  exec neutron-rpc-server "$@"`;
const PROGRAMS: Record<Release, string[]> = {
  zed: ["neutron-server"],
  epoxy: ["neutron-server"],
  gazpacho: ["sh", "-c", API_AND_RPC, "sh"],
};
const QUEUES = ["q-plugin", "q-reports-plugin", "q-server-resource-versions"];

/** An unmodified neutron-server. */
export class Server extends Daemon {
  readonly service = new Service("server", []);
  /** Laid over the lab's settings at the next start. */
  config: Ini = {};
  /** Whose neutron-server the next start runs. */
  release: Release = RELEASE;

  constructor(
    private readonly broker: Broker,
    private readonly database: Database,
  ) {
    super();
  }

  /** Starts it unless it runs, and returns once both its API and its RPC workers listen. */
  async start(): Promise<void> {
    if (!this.service.running) {
      const file = `${LOGS}/server.conf`;
      writeIni(file, mergeIni(this.defaults(), this.config));
      this.service.command = [...(await enterRelease(this.release)), ...PROGRAMS[this.release], "--config-file", file];
      this.service.start();
    }
    const patience = { seconds: 180 };
    await this.service.until("its API", () => listening(CONTROLLER, API_PORT), patience);
    await this.service.until("the broker", () => listening(CONTROLLER, this.broker.port), patience);
    await this.service.until("its RPC workers", () => this.consuming(), patience);
  }

  override async stop(signal: NodeJS.Signals = "SIGTERM"): Promise<void> {
    const wasRunning = this.service.running;
    await super.stop(signal);
    // Its workers outlive it for a moment, and the next start would take their socket for the new server's.
    if (wasRunning) await waitFor("the API to close", async () => !(await listening(CONTROLLER, API_PORT)));
  }

  /** Stops it, migrates the database, and starts a later release's server on it. */
  async upgrade(release: Release): Promise<void> {
    await this.kill();
    this.release = release;
    await this.database.migrate(await enterRelease(release));
    await this.start();
  }

  /** A call that is sent before its queue exists is lost, and costs the caller a whole time-out. */
  private async consuming(): Promise<boolean> {
    const connection = await connect(this.broker.url);
    try {
      const channel = (await connection.createChannel()).on("error", () => undefined);
      for (const queue of QUEUES) if ((await channel.checkQueue(queue)).consumerCount === 0) return false;
      return true;
    } catch (error) {
      if ((error as { code?: number }).code === 404) return false;
      throw error;
    } finally {
      await connection.close();
    }
  }

  private defaults(): Ini {
    const state = scratch("server");
    // Neutron 26 lets only a service, such as Nova, write a port's binding. Without Keystone we are only an admin.
    writeFileSync(`${state}/policy.yaml`, 'service_api: "@"\n');
    return {
      DEFAULT: {
        core_plugin: "ml2",
        service_plugins: "router,qos,trunk",
        auth_strategy: "noauth",
        api_paste_config: "/etc/neutron/api-paste.ini",
        bind_host: CONTROLLER,
        bind_port: API_PORT,
        api_workers: 1,
        rpc_workers: 1,
        rpc_state_report_workers: 1,
        transport_url: this.broker.transportUrl,
        state_path: state,
        notify_nova_on_port_status_changes: false,
        notify_nova_on_port_data_changes: false,
        dhcp_agent_notification: false,
      },
      database: { connection: this.database.url, retry_interval: 1 },
      quotas: { quota_driver: "neutron.db.quota.driver_null.DbQuotaDriverNull" },
      oslo_policy: { policy_file: `${state}/policy.yaml` },
      oslo_concurrency: { lock_path: state },
      oslo_messaging_rabbit: { rabbit_retry_backoff: 0, rabbit_interval_max: 1 },
      ml2: {
        type_drivers: "local,flat,vlan,vxlan,gre,geneve",
        tenant_network_types: "vxlan",
        mechanism_drivers: "openvswitch,l2population",
        extension_drivers: "port_security,qos",
      },
      ml2_type_vlan: { network_vlan_ranges: "physnet1:3900:3949,physnet2:3950:3999" },
      ml2_type_vxlan: { vni_ranges: "5000:5099" },
      ml2_type_geneve: { max_header_size: 38 },
    };
  }
}
