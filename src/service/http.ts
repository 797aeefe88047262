// Metrics and health checks. This module, and with it prom-client, is loaded only if an address is set.
import http, { type IncomingMessage, type ServerResponse } from "node:http";
import net from "node:net";
import { Duplex } from "node:stream";
import type { Log } from "../util/log.js";
import { pause } from "../util/backoff.js";
import { stackOf } from "../util/errors.js";
import { Connections, type Terms } from "../control/connections.js";
import { createMetrics } from "./metrics.js";
import { shared } from "../util/shared.js";
import type { DropTotals, Status } from "../control/shapes.js";

type LookAtDrops = () => DropTotals | undefined;

const RETRY_MS = 5000;
const IDLE_MS = 30_000;
/** Requests that come within this time share one look at the agent, so a flood costs no more than a few. */
const GATHER_MS = 25;
const TERMS: Terms = { name: "The metrics port", end: /(?<=[^\r\n])\r?\n\r?\n/, longestRequest: 16_384, most: 512 };

/** Each says what is wrong, if anything. They name no port or address, since anybody may ask. */
const CHECKS = new Map<string, (status: Status) => string | undefined>([
  ["/livez", ({ live }) => (live ? undefined : "stuck")],
  ["/readyz", ({ phase }) => (phase === "in-sync" ? undefined : phase)],
  [
    "/connectedz",
    (status) => {
      const lost = (["broker", "server", "switch"] as const).filter((peer) => !status[peer].connected);
      return lost.length > 0 ? `no ${lost.join(", no ")}` : undefined;
    },
  ],
]);

function reply(response: ServerResponse, code: number, body: string, type = "text/plain; charset=utf-8"): void {
  response.writeHead(code, { "Content-Type": type, "Cache-Control": "no-store", Connection: "close" }).end(body);
}

/** Node's server, listening nowhere. It is handed connections. */
function createResponder(look: () => Status, log: Log, drops?: LookAtDrops): http.Server {
  const metrics = createMetrics();
  const status = shared(look, () => pause(GATHER_MS));
  const rendered = shared(
    () => metrics.render(look(), drops?.()),
    () => pause(GATHER_MS),
  );
  async function respond({ method, url = "" }: IncomingMessage, response: ServerResponse): Promise<void> {
    const [path = ""] = url.split("?");
    const check = CHECKS.get(path);
    if (!check && path !== "/metrics") reply(response, 404, `Try /metrics, ${[...CHECKS.keys()].join(", ")}\n`);
    else if (method !== "GET" && method !== "HEAD") reply(response.setHeader("Allow", "GET, HEAD"), 405, "Use GET\n");
    else if (check) {
      const fault = check(await status());
      reply(response, fault === undefined ? 200 : 503, `${fault ?? "ok"}\n`);
    } else reply(response, 200, await rendered(), metrics.contentType);
  }

  // Anybody may ask, so an error that repeats must not fill the log.
  let logged = "";
  return http.createServer((request, response) => {
    respond(request, response).catch((error: unknown) => {
      const stack = stackOf(error);
      const [gist = ""] = stack.split("\n");
      if (gist !== logged) log.error(`A request on the metrics port met an unexpected error. ${stack}`);
      logged = gist;
      if (response.headersSent) response.destroy();
      else reply(response, 500, "See the agent's log\n");
    });
  });
}

/**
 * A connection that holds one request. Given the client's own, the server would parse every request that was sent
 * ahead, thousands in one read, before the agent could do anything else.
 */
function connectionWith(request: string, write: (chunk: Buffer) => void): Duplex {
  const connection = new Duplex({
    read: () => undefined,
    write(chunk: Buffer, _encoding, done): void {
      write(chunk);
      done();
    },
  });
  connection.push(`${request}\r\n\r\n`);
  return connection.on("finish", () => connection.destroy());
}

/** An address that is taken, or not on the host yet, is tried again: it is no reason to stop wiring ports. */
export function serveHttp(
  address: { host: string; port: number },
  look: () => Status,
  log: Log,
  drops?: LookAtDrops,
): { close(): void } {
  const responder = createResponder(look, log, drops);
  const serve = (client: net.Socket, request: string, hungUp: AbortSignal): void => {
    const connection = connectionWith(request, (chunk) => clients.write(client, chunk));
    connection.on("close", () => client.destroySoon());
    hungUp.addEventListener("abort", () => connection.destroy());
    client.setTimeout(IDLE_MS, () => client.destroy());
    responder.emit("connection", connection);
  };
  const clients: Connections = new Connections(TERMS, serve, log);
  // A client may close its own half once it has asked.
  const server = net.createServer({ allowHalfOpen: true }, (client) => clients.admit(client));

  let retry: NodeJS.Timeout | undefined;
  server.on("listening", () => log.info(`Serving metrics and health checks on ${address.host}, port ${address.port}`));
  server.on("error", (error) => {
    if (server.listening) {
      log.debug(`The metrics port lost a client: ${error.message}`);
      return;
    }
    if (retry === undefined) log.warn(`Cannot serve metrics and health checks yet: ${error.message}`);
    retry = setTimeout(() => server.listen(address), RETRY_MS);
  });
  server.listen(address);
  return {
    close() {
      clearTimeout(retry);
      server.close();
      clients.close();
    },
  };
}
