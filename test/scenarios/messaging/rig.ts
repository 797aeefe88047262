// One broker with a vhost for each test, real oslo.messaging servers on it, and sessions to them.
import { readFileSync, writeFileSync } from "node:fs";
import { type Channel, connect } from "amqplib";
import { expect } from "chai";
import type { MessagingSettings } from "../../../src/config/settings.js";
import type { Message, Session, SessionOptions, Subscription } from "../../../src/messaging/session.js";
import { openSession } from "../../../src/messaging/session.js";
import { SecureBroker } from "../../lab/broker-cluster.js";
import * as lab from "../../lab/index.js";
import { recordingLog, settingsWith } from "../../unit/support/settings.js";

export const SERVER_TOPIC = "q-plugin";
export const TOPICS: Subscription[] = [{ topic: "ports" }, { topic: "fdb", host: "compute1" }];
const VHOSTS = 15;

export type Options = Record<string, string | number | boolean>;

export interface Client extends Session {
  lines: string[];
  heard: Message[];
  ask(method: string, args?: Record<string, unknown>): Promise<unknown>;
  subscribe(subscriptions?: Subscription[]): Promise<Client>;
  /** The `n` of each notice, once there are so many. */
  numbers(count: number): Promise<number[]>;
}

export async function failureOf<E extends Error>(promise: Promise<unknown>, kind: new (...args: never[]) => E) {
  const outcome = await promise.then(
    () => "no failure",
    (error: unknown) => error,
  );
  expect(outcome).to.be.instanceOf(kind);
  return outcome as E;
}

export class Rig {
  broker!: SecureBroker;
  private used = 0;

  async start(): Promise<void> {
    const names = Array.from({ length: VHOSTS }, (_, n) => vhostName(n));
    const file = `${lab.scratch("messaging")}/definitions.json`;
    const definitions = {
      users: [{ name: "guest", password: "guest", tags: "" }],
      vhosts: names.map((name) => ({ name })),
      permissions: names.map((vhost) => ({ user: "guest", vhost, configure: ".*", write: ".*", read: ".*" })),
    };
    writeFileSync(file, JSON.stringify(definitions));
    this.broker = await SecureBroker.launch("lone", 5702, `load_definitions = ${file}`);
  }

  /** An empty vhost, whose server and clients all have these options of [oslo_messaging_rabbit]. */
  vhost(options: Options = {}): Vhost {
    if (this.used === VHOSTS) throw new Error("Raise VHOSTS");
    return new Vhost(this.broker, vhostName(this.used++), options);
  }
}

/** It needs escaping in a URL. */
const vhostName = (n: number) => `cell ${n}`;

export class Vhost {
  private readonly path: string;

  constructor(
    private readonly broker: lab.Broker,
    readonly name: string,
    private readonly options: Options,
  ) {
    this.path = `guest:guest@${broker.host}:${broker.port}/${encodeURIComponent(name)}`;
  }

  async serve(release: lab.Release = lab.RELEASE): Promise<lab.Service> {
    const dir = lab.scratch(`messaging/${this.name}`);
    writeFileSync(
      `${dir}/server.conf`,
      `${this.ini({ hostname: "controller" })}\n[oslo_concurrency]\nlock_path=${dir}`,
    );
    const script = readFileSync(`${import.meta.dirname}/oslo-server.py`, "utf8");
    const command = [...(await lab.enterRelease(release)), "/usr/bin/python3", "-c", script, `${dir}/server.conf`];
    const server = new lab.Service("oslo-server", command).start();
    lab.onTidy(() => server.kill());
    await server.waitLog(/^serving/m);
    return server;
  }

  settings(options: Options = {}): MessagingSettings {
    return settingsWith(this.ini(options)).messaging;
  }

  async open(changes: Partial<MessagingSettings> = {}, options?: SessionOptions): Promise<Client> {
    const log = recordingLog();
    const session = await openSession({ ...this.settings(), ...changes }, log, options);
    lab.onTidy(() => session.close());
    const heard: Message[] = [];
    const client: Client = {
      ...session,
      heard,
      lines: log.lines,
      ask: (method, args = {}) => session.call({ topic: SERVER_TOPIC, method, version: "1.0", args }),
      subscribe: async (subscriptions = TOPICS) => {
        await session.listen(subscriptions, (message) => heard.push(message), SERVER_TOPIC);
        return client;
      },
      numbers: async (count) => {
        await lab.waitFor(`${count} notices`, () => heard.length >= count);
        return heard.map(({ args }) => (args as { n: number }).n);
      },
    };
    return client;
  }

  /** Acts on the broker as another client would. */
  async amqp<T>(job: (channel: Channel) => Promise<T>): Promise<T> {
    const connection = await connect(`amqp://${this.path}`);
    try {
      const channel = (await connection.createChannel()).on("error", () => undefined);
      const result = await job(channel);
      await channel.close();
      return result;
    } finally {
      await connection.close();
    }
  }

  hasExchange(name: string): Promise<boolean> {
    return this.amqp((channel) => channel.checkExchange(name)).then(
      () => true,
      (error: Error & { code?: number }) => (error.code === 404 ? false : Promise.reject(error)),
    );
  }

  /** The type of each queue that is not the server's, by name. */
  async queues(): Promise<Record<string, string>> {
    const listing = await this.broker.ctl("list_queues name type --no-table-headers -p", this.name);
    const rows = listing.split("\n").map((line) => line.split("\t"));
    return Object.fromEntries(rows.filter(([name]) => name && !name.startsWith(SERVER_TOPIC)));
  }

  private ini(more: Options): string {
    const lines = Object.entries({ ...this.options, ...more }).map(([key, value]) => `${key} = ${value}`);
    const general = `[DEFAULT]\ntransport_url = rabbit://${this.path}\ncontrol_exchange = neutron`;
    return [general, "[oslo_messaging_rabbit]", ...lines].join("\n");
  }
}
