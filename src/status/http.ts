// Metrics and health checks. This module, and with it prom-client, is loaded only if an address is set.
import { createServer, type ServerResponse } from "node:http";
import type { Log } from "../log/log.js";
import { createMetrics } from "./metrics.js";
import type { Status } from "./shapes.js";

const RETRY_MS = 5000;
const MOST_CLIENTS = 64;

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
  response.writeHead(code, { "Content-Type": type, "Cache-Control": "no-store" }).end(body);
}

/** An address that is taken, or not on the host yet, is tried again: it is no reason to stop wiring ports. */
export function serveHttp(address: { host: string; port: number }, look: () => Status, log: Log): { close(): void } {
  const metrics = createMetrics();
  const server = createServer({ requestTimeout: 10_000 }, ({ method, url = "" }, response) => {
    const [path = ""] = url.split("?");
    const check = CHECKS.get(path);
    if (!check && path !== "/metrics") reply(response, 404, `Try /metrics, ${[...CHECKS.keys()].join(", ")}\n`);
    else if (method !== "GET" && method !== "HEAD") reply(response.setHeader("Allow", "GET, HEAD"), 405, "Use GET\n");
    else if (check) {
      const fault = check(look());
      reply(response, fault === undefined ? 200 : 503, `${fault ?? "ok"}\n`);
    } else void metrics.render(look()).then((text) => reply(response, 200, text, metrics.contentType));
  });
  server.maxConnections = MOST_CLIENTS;
  server.timeout = 30_000;

  let retry: NodeJS.Timeout | undefined;
  server.on("listening", () => log.info(`Serving metrics and health checks on ${address.host}, port ${address.port}`));
  server.on("error", (error) => {
    if (retry === undefined) log.warn(`Cannot serve metrics and health checks yet: ${error.message}`);
    if (!server.listening) retry = setTimeout(() => server.listen(address), RETRY_MS);
  });
  server.listen(address);
  return {
    close() {
      clearTimeout(retry);
      server.close().closeAllConnections();
    },
  };
}
