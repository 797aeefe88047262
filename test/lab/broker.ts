import { rmSync, writeFileSync } from "node:fs";
import { Daemon } from "./daemon.js";
import { layFabrics } from "./fabric.js";
import { CONTROLLER, scratch } from "./place.js";
import { run, words } from "./run.js";
import { Service } from "./service.js";
import { listening } from "./wait.js";

const BIN = "/usr/lib/rabbitmq/bin";
/** One scheduler that sleeps when idle: by default Erlang spins on every core. */
const THRIFTY = "+S 1:1 +SDcpu 1:1 +SDio 2 +sbwt none +sbwtdcpu none +sbwtdio none";

export interface BrokerOptions {
  name?: string;
  port?: number;
  /** More lines for rabbitmq.conf. */
  config?: string;
}

/** A RabbitMQ node on the controller, with the user guest:guest. All nodes of a lab can form a cluster. */
export class Broker extends Daemon {
  readonly host = CONTROLLER;
  readonly port: number;
  readonly node: string;
  /** For amqplib. */
  readonly url: string;
  /** For oslo.messaging. */
  readonly transportUrl: string;
  readonly service: Service;
  private readonly dir: string;

  constructor({ name = "rabbit", port = 5672, config = "" }: BrokerOptions = {}) {
    super();
    this.port = port;
    this.node = `${name}@localhost`;
    this.url = `amqp://guest:guest@${CONTROLLER}:${port}`;
    this.transportUrl = `rabbit://guest:guest@${CONTROLLER}:${port}/`;
    const dir = (this.dir = scratch(name));
    const home = scratch("erlang");
    writeFileSync(`${home}/.erlang.cookie`, "lab", { mode: 0o400 });
    writeFileSync(`${dir}/plugins`, "[].\n");
    writeFileSync(
      `${dir}/rabbitmq.conf`,
      `listeners.tcp.1 = ${CONTROLLER}:${port}\nloopback_users = none\n${config}\n`,
    );
    this.service = new Service(name, [`${BIN}/rabbitmq-server`], {
      HOME: home,
      RABBITMQ_NODENAME: this.node,
      RABBITMQ_DIST_PORT: String(port + 20000),
      RABBITMQ_CONF_ENV_FILE: `${dir}/none`,
      RABBITMQ_CONFIG_FILE: `${dir}/rabbitmq.conf`,
      RABBITMQ_ENABLED_PLUGINS_FILE: `${dir}/plugins`,
      RABBITMQ_MNESIA_BASE: `${dir}/data`,
      RABBITMQ_LOG_BASE: dir,
      RABBITMQ_LOGS: "-",
      RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: THRIFTY,
      RABBITMQ_CTL_ERL_ARGS: THRIFTY,
      ERL_MAX_PORTS: "8192",
      ERL_CRASH_DUMP_SECONDS: "0",
    });
  }

  async start(): Promise<void> {
    await layFabrics();
    if (!this.service.running) this.service.start();
    await this.service.until("its port", () => listening(CONTROLLER, this.port), { seconds: 180 });
  }

  /** Kills it and forgets its queues, exchanges and users. */
  async wipe(): Promise<void> {
    await this.kill();
    rmSync(`${this.dir}/data`, { recursive: true, force: true });
  }

  /** rabbitmqctl, which takes about a second. */
  ctl(command: string, ...args: string[]): Promise<string> {
    return run([`${BIN}/rabbitmqctl`, "-q", "-n", this.node, ...words(command), ...args], this.service.env);
  }
}

/** The broker of the lab's cloud. */
export const broker = new Broker();
