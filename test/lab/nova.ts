/** A stand-in for Nova. It records the events that the real server sends, and makes the calls that Nova makes. */
import { randomUUID } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { json } from "node:stream/consumers";
import type { Fields } from "./api.js";
import { type Cloud, cloud } from "./cloud.js";
import { useCloud } from "./hooks.js";
import type { Host } from "./host.js";
import { CONTROLLER } from "./place.js";

const NOVA_PORT = 8774;
const PATIENCE_MS = 120_000;

export type VifEvent = "plugged" | "unplugged";

interface Identified {
  id: string;
}

export class Nova {
  private readonly heard = new Map<string, VifEvent[]>();
  private readonly arrivals = new EventEmitter().setMaxListeners(0);
  private readonly listener = createServer((request, response) => void this.answer(request, response));

  /** The fields without which the server tells Nova nothing of a port. */
  instance(): Fields {
    return { device_id: randomUUID() };
  }

  /** A port's events since `forget`, oldest first. */
  events({ id }: Identified): VifEvent[] {
    return [...(this.heard.get(id) ?? [])];
  }

  forget(...ports: Identified[]): void {
    for (const { id } of ports) this.heard.delete(id);
  }

  /** Returns the port's events at the instant that the latest of them is this one. */
  async waitEvent(port: Identified, event: VifEvent): Promise<VifEvent[]> {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    while (this.events(port).at(-1) !== event) {
      await once(this.arrivals, port.id, { signal }).catch(() => {
        throw new Error(`Nova waited in vain for ${port.id} to be ${event}. It heard: ${this.events(port).join()}`);
      });
    }
    return this.events(port);
  }

  /** Gives the target an inactive binding, and then names it in the active one's profile. */
  async beginMigration(port: Identified, target: Host): Promise<void> {
    await cloud.request("POST", `ports/${port.id}/bindings`, { binding: { host: target.name } });
    await cloud.update("ports", port, { "binding:profile": { migrating_to: target.name } });
  }

  async activate(port: Identified, target: Host): Promise<void> {
    await cloud.request("PUT", `ports/${port.id}/bindings/${target.name}/activate`);
  }

  async deleteBinding(port: Identified, host: Host): Promise<void> {
    await cloud.request("DELETE", `ports/${port.id}/bindings/${host.name}`);
  }

  async abortMigration(port: Identified, target: Host): Promise<void> {
    await cloud.update("ports", port, { "binding:profile": {} });
    await this.deleteBinding(port, target);
  }

  async start(): Promise<void> {
    await once(this.listener.listen(NOVA_PORT, CONTROLLER), "listening");
  }

  stop(): void {
    this.listener.close().closeAllConnections();
  }

  private async answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
    if (!request.url?.endsWith("/os-server-external-events")) return void response.writeHead(404).end();
    const { events } = (await json(request)) as { events: { name: string; tag: string }[] };
    for (const { name, tag: id } of events) {
      this.heard.set(id, [...this.events({ id }), name.replace("network-vif-", "") as VifEvent]);
      this.arrivals.emit(id);
    }
    response.writeHead(200, { "content-type": "application/json" });
    response.end(JSON.stringify({ events: events.map((event) => ({ ...event, code: 200 })) }));
  }
}

/** Like `useCloud`, with a server that tells this Nova of each change of a port's status at once. */
export function useCloudWithNova(): { cloud: Cloud; nova: Nova } {
  const nova = new Nova();
  const server = {
    DEFAULT: { notify_nova_on_port_status_changes: true, send_events_interval: 0 },
    nova: { auth_type: "none", endpoint: `http://${CONTROLLER}:${NOVA_PORT}/v2.1` },
  };
  useCloud({ server });
  before("start Nova", () => nova.start());
  after("stop Nova", () => nova.stop());
  return { cloud, nova };
}
