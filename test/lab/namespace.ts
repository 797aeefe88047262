import { type Fabric, layFabrics } from "./fabric.js";
import { attempt, type Env, type Outcome, run, sh, words } from "./run.js";
import { Service } from "./service.js";
import { onTidy } from "./tidy.js";

let cables = 0;

/** A network namespace in which commands and daemons run. */
export class Namespace {
  readonly env: Env = {};
  /** Put before a command to run it here. */
  readonly enter: readonly string[];
  private readonly undo: (() => unknown)[] = [];

  protected constructor(readonly name: string) {
    this.enter = ["nsenter", `--net=/run/netns/${name}`];
  }

  /** An empty one. */
  static async create(name: string): Promise<Namespace> {
    const namespace = new Namespace(name);
    await namespace.make();
    return namespace;
  }

  /** Runs a command that must succeed. The first argument is split at blanks, and the rest are passed as they are. */
  run(command: string, ...args: string[]): Promise<string> {
    return run([...this.enter, ...words(command), ...args], this.env);
  }

  /** The same, whatever its exit code. */
  attempt(command: string, ...args: string[]): Promise<Outcome> {
    return attempt([...this.enter, ...words(command), ...args], this.env);
  }

  sh(script: string): Promise<string> {
    return this.run("sh -ec", script);
  }

  /** A daemon that ends with this namespace. It is not started yet. */
  service(name: string, command: readonly string[]): Service {
    const service = new Service(`${this.name}-${name}`, [...this.enter, ...command], this.env);
    this.onDispose(() => service.kill());
    return service;
  }

  /** Adds a NIC on one of the physical networks, and returns the name of the cable's other end, on the controller. */
  async cable(nic: string, fabric: Fabric): Promise<string> {
    const farEnd = `cable${++cables}`;
    await layFabrics();
    await sh(`
      ip link add ${farEnd} mtu 1600 master ${fabric} up type veth peer ${nic} mtu 1600 netns ${this.name}
      ${this.enter.join(" ")} ip link set ${nic} up`);
    return farEnd;
  }

  /** Gives a machine a NIC, whose other end is `device` here. */
  async attach(device: string, machine: Namespace, nic = "eth0", mtu = 1400): Promise<void> {
    // Promiscuous from the start, so that plugging it changes no link: see "Limits" in docs/testing.md.
    await this.run(`ip link add ${device} up promisc on type veth peer ${nic} mtu ${mtu} netns ${machine.name}`);
  }

  onDispose(step: () => unknown): void {
    this.undo.push(step);
  }

  /** Ends its daemons and removes it. The lab does this by itself after each `describe`. */
  async dispose(): Promise<void> {
    for (const step of this.undo.splice(0).reverse()) await step();
  }

  /** Makes the namespace. `script` then runs on the controller. */
  protected async make(script = ""): Promise<void> {
    onTidy(() => this.dispose());
    this.onDispose(() => run(["ip", "netns", "delete", this.name]));
    await sh(`ip netns add ${this.name}\n${script}`);
  }
}
