import { isDeepStrictEqual } from "node:util";
import { Api } from "./api.js";
import { broker } from "./broker.js";
import { Database } from "./database.js";
import { layFabrics } from "./fabric.js";
import { Host, type HostOptions } from "./host.js";
import { type Ini, mergeIni } from "./ini.js";
import { RELEASE } from "./place.js";
import { Server } from "./server.js";

export interface CloudOptions {
  /** Laid over neutron-server's settings. A change costs a restart of the server. */
  server?: Ini;
  /** [oslo_messaging_rabbit] of the server and of every host. A change costs a fresh broker too. */
  messaging?: Ini[string];
}

/** The control plane, and its API. One serves every scenario of a process. */
export class Cloud extends Api {
  readonly broker = broker;
  readonly database = new Database();
  readonly server = new Server(this.broker, this.database);
  messaging: Ini[string] = {};

  /** Starts whatever is not running with these options. */
  async start({ server, messaging = {} }: CloudOptions = {}): Promise<void> {
    const config = mergeIni({ oslo_messaging_rabbit: messaging }, server);
    const otherExchanges = !isDeepStrictEqual(messaging, this.messaging);
    if (otherExchanges) await this.broker.wipe();
    if (!this.broker.service.running || !isDeepStrictEqual(config, this.server.config)) await this.server.kill();
    this.messaging = messaging;
    this.server.config = config;
    await layFabrics();
    await Promise.all([this.broker.start(), this.database.start().then(() => this.server.start())]);
  }

  /** Forgets every object, so that the next scenario meets an empty cloud. */
  async reset(): Promise<void> {
    for (const { service } of [this.broker, this.database, this.server]) service.signalAll("SIGCONT");
    if (this.server.release === RELEASE && this.database.service.running) return this.database.empty();
    await Promise.all([this.server.kill(), this.database.wipe()]);
    this.server.release = RELEASE;
  }

  /** A compute node. It returns once the server knows the agent, so that ports bind. */
  host(options: HostOptions = {}): Promise<Host> {
    return Host.join(this, options);
  }
}

export const cloud = new Cloud();
