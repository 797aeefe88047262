import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import * as amqp from "./amqp.js";
import type { Fields } from "./api.js";
import { CONTROLLER } from "./place.js";
import { onTidy } from "./tidy.js";
import { type Patience, waitFor } from "./wait.js";

/** An oslo.messaging message. A push or any other notice from the server is a cast. */
export interface Message {
  kind: "call" | "cast" | "reply";
  /** For a reply, the method and the arguments are those of its call. */
  method: string;
  args: Fields;
  exchange: string;
  routingKey: string;
  /** All of it, such as a reply's `result` and `failure`. */
  body: Fields;
  /** By `performance.now()`. */
  at: number;
}

export type Choice = (message: Message) => boolean;

export function replyTo(method: string, args: Fields = {}): Choice {
  return (message) => message.kind === "reply" && message.method === method && has(message.args, args);
}

/** A notice from the server, such as "add_fdb_entries". */
export function castOf(method: string): Choice {
  return (message) => message.kind === "cast" && message.method === method;
}

/** A pushed object of this type, such as "Port", or of any. */
export function pushOf(type?: string): Choice {
  return (message) => castOf("push")(message) && (!type || message.exchange.includes(`-vo-${type}-`));
}

function has(args: Fields, wanted: Fields): boolean {
  return Object.entries(wanted).every(([key, value]) => args[key] === value);
}

interface Delivery {
  message: Message;
  pass(body?: Fields): void;
  drop(): void;
}

/**
 * Catches chosen deliveries until it is released. Stop the agent before setting a trap for its next run, because the
 * running agent may still be waiting for a reply of the same kind.
 */
export class Trap {
  readonly caught: Message[] = [];
  active = true;
  private readonly held: Delivery[] = [];

  constructor(
    readonly choice: Choice,
    private readonly treat?: (delivery: Delivery) => void,
  ) {}

  async waitCaught(count = 1, patience?: Patience): Promise<Message[]> {
    await waitFor(`the proxy to catch ${count} message(s)`, () => this.caught.length >= count, patience);
    return this.caught;
  }

  /** Delivers what is held, in order, and goes on catching. */
  flush(): void {
    for (const delivery of this.held.splice(0)) delivery.pass();
  }

  /** Delivers what is held, and catches no more. */
  release(): void {
    this.active = false;
    this.flush();
  }

  /** Drops what is held, and catches no more. */
  discard(): void {
    this.active = false;
    for (const delivery of this.held.splice(0)) delivery.drop();
  }

  take(delivery: Delivery): void {
    this.caught.push(delivery.message);
    if (this.treat) this.treat(delivery);
    else this.held.push(delivery);
  }
}

/** Stands between one agent and the broker. It records what passes, and can hold, drop or alter deliveries. */
export class AmqpProxy {
  /** The agent's calls and casts. */
  readonly sent: Message[] = [];
  /** What the broker delivered, caught or not. */
  readonly received: Message[] = [];
  private readonly callsById = new Map<unknown, Message>();
  private readonly traps: Trap[] = [];
  private readonly closings: (() => void)[] = [];
  private readonly sockets = new Set<Socket>();
  private readonly listener = createServer({ noDelay: true }, (agent) => this.relay(agent));
  private link: "up" | "cut" | "frozen" = "up";

  private constructor(private readonly broker: { host: string; port: number }) {}

  static async start(broker: { host: string; port: number }): Promise<AmqpProxy> {
    const proxy = new AmqpProxy(broker);
    await once(proxy.listener.listen(0, CONTROLLER), "listening");
    onTidy(() => {
      proxy.cut();
      proxy.listener.close();
    });
    return proxy;
  }

  get port(): number {
    return (this.listener.address() as AddressInfo).port;
  }

  get transportUrl(): string {
    return `rabbit://guest:guest@${CONTROLLER}:${this.port}/`;
  }

  /** The agent's calls and casts of one method. */
  calls(method: string): Message[] {
    return this.sent.filter((message) => message.method === method);
  }

  /** Returns a function that lists the agent's reports of this port from now on. */
  followReports({ id }: { id: string }): () => string[] {
    const known = this.calls("update_device_list").length;
    const ways = ({ args }: Message) =>
      ["down", "up"].filter((way) => (args[`devices_${way}`] as string[]).includes(id));
    return () => this.calls("update_device_list").slice(known).flatMap(ways);
  }

  hold(choice: Choice): Trap {
    return this.set(new Trap(choice));
  }

  drop(choice: Choice): Trap {
    return this.set(new Trap(choice, (delivery) => delivery.drop()));
  }

  /** Delivers another body in a message's place. */
  alter(choice: Choice, change: (message: Message) => Fields): Trap {
    return this.set(new Trap(choice, (delivery) => delivery.pass(change(delivery.message))));
  }

  /** Turns chosen replies into errors of the server. */
  fail(choice: Choice, error = "RuntimeError"): Trap {
    const failure = JSON.stringify({
      class: error,
      module: "builtins",
      message: "Failed by the lab",
      tb: [],
      args: [],
      kwargs: {},
    });
    return this.alter(choice, ({ body }) => ({ ...body, result: null, failure }));
  }

  /** Closes every connection, and each new one, until `mend`. */
  cut(): void {
    this.link = "cut";
    for (const socket of this.sockets) socket.destroy();
  }

  /** Passes no byte, and closes nothing, until `mend`. */
  freeze(): void {
    this.link = "frozen";
    for (const socket of this.sockets) socket.pause();
  }

  mend(): void {
    this.link = "up";
    for (const socket of this.sockets) socket.resume();
    for (const close of this.closings.splice(0)) close();
  }

  /** A frozen link does not pass the other end's giving up either. */
  private unlessFrozen(close: () => void): void {
    if (this.link === "frozen") this.closings.push(close);
    else close();
  }

  private set(trap: Trap): Trap {
    this.traps.push(trap);
    return trap;
  }

  private relay(agent: Socket): void {
    if (this.link === "cut") return void agent.destroy();
    const broker = connect({ host: this.broker.host, port: this.broker.port, noDelay: true });
    const acknowledging = new Set<number>();
    const write = (socket: Socket, frames: Buffer[]): void =>
      void (socket.writable && socket.write(Buffer.concat(frames)));

    const acknowledgements = new amqp.Acknowledgements();
    const toBroker = (frames: Buffer[]): void => void (acknowledgements.repeats(frames[0]!) || write(broker, frames));

    const fromAgent = (unit: amqp.Unit): void => {
      if (unit.method === amqp.CONSUME && amqp.acknowledges(unit)) acknowledging.add(unit.channel);
      const message = unit.method === amqp.PUBLISH && this.decode(unit);
      if (message) this.sent.push(message);
      if (message && message.kind === "call") this.callsById.set(message.body._msg_id, message);
      toBroker(unit.frames);
    };
    const fromBroker = (unit: amqp.Unit): void => {
      const message = unit.method === amqp.DELIVER && this.decode(unit);
      if (!message) return write(agent, unit.frames);
      this.received.push(message);
      const delivery: Delivery = {
        message,
        pass: (body) => write(agent, (body ? amqp.withBody(unit, envelope(body)) : unit).frames),
        drop: () => void (acknowledging.has(unit.channel) && toBroker([amqp.ackFor(unit)])),
      };
      const trap = this.traps.find(({ active, choice }) => active && choice(message));
      if (trap) trap.take(delivery);
      else delivery.pass();
    };

    for (const [socket, other, onUnit] of [
      [agent, broker, fromAgent],
      [broker, agent, fromBroker],
    ] as const) {
      this.sockets.add(socket);
      socket.on("data", amqp.splitter(onUnit));
      socket.on("error", () => this.unlessFrozen(() => other.destroy()));
      socket.on("close", () => {
        this.sockets.delete(socket);
        this.unlessFrozen(() => other.end());
      });
      if (this.link === "frozen") socket.pause();
    }
  }

  /** Anything but an oslo.messaging message passes unseen. */
  private decode(unit: amqp.Unit): Message | undefined {
    try {
      const body = JSON.parse((JSON.parse(amqp.bodyOf(unit)) as Record<string, string>)["oslo.message"]!) as Fields;
      const kind = "method" in body ? (body._msg_id ? "call" : "cast") : "reply";
      const { method = "", args = {} } =
        (kind === "reply" ? this.callsById.get(body._msg_id) : (body as Partial<Message>)) ?? {};
      return { kind, method, args, body, at: performance.now(), ...amqp.routeOf(unit) };
    } catch {
      return undefined;
    }
  }
}

function envelope(body: Fields): string {
  return JSON.stringify({ "oslo.version": "2.0", "oslo.message": JSON.stringify(body) });
}
