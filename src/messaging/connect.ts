// Finding a broker that takes us, and saying what to fix when none does.
import { readFile } from "node:fs/promises";
import { isIPv6 } from "node:net";
import { rootCertificates, type ConnectionOptions } from "node:tls";
import { type ChannelModel, connect, credentials } from "amqplib";
import { systemCertsAsync } from "system-ca";
import type { BrokerHost, MessagingSettings } from "../config/settings.js";
import { pause } from "../util/backoff.js";
import { codeOf, messageOf } from "../util/errors.js";
import { BrokerError, type BrokerErrorKind } from "./errors.js";

/** How long a silent host keeps the next one waiting. It may still win afterwards. */
const HEAD_START_MS = 500;
const CONNECT_TIMEOUT_MS = 8000;

export interface Connection {
  readonly broker: string;
  readonly model: ChannelModel;
  /** Closes the socket without a word. amqplib alone would wait for a broker that hangs. */
  destroy(): void;
}

/** Tries each host once, in random order so that a fleet spreads over the cluster. */
export async function connectToAny(settings: MessagingSettings, signal?: AbortSignal): Promise<Connection> {
  const tls = await readTlsOptions(settings);
  const decided = new AbortController();
  const giveUp = (): void => decided.abort();
  if (signal?.aborted) giveUp();
  signal?.addEventListener("abort", giveUp);

  const failures: BrokerError[] = [];
  const connections: Connection[] = [];
  const attempts: Promise<void>[] = [];
  for (const host of shuffled(settings.hosts)) {
    if (decided.signal.aborted) break;
    const attempt = connectTo(host, settings, tls, decided.signal).then(
      (connection) => {
        connections.push(connection);
        decided.abort();
      },
      (error: unknown) => void failures.push(diagnose(error, host, settings)),
    );
    attempts.push(attempt);
    await Promise.race([attempt, pause(HEAD_START_MS, decided.signal)]);
  }
  await Promise.all(attempts);
  giveUp();
  signal?.removeEventListener("abort", giveUp);

  const [winner, ...spare] = connections;
  for (const connection of spare) connection.destroy();
  if (winner) return winner;
  if (signal?.aborted) throw new BrokerError("unreachable", "connecting to the broker was given up");
  // Sorted, so that the same trouble reads the same in every round.
  failures.sort((a, b) => a.message.localeCompare(b.message));
  const kind = failures.find((failure) => failure.kind !== "unreachable")?.kind ?? "unreachable";
  throw new BrokerError(kind, failures.map((failure) => failure.message).join("; "));
}

function shuffled<T>(items: readonly T[]): T[] {
  return items
    .map((item) => ({ item, rank: Math.random() }))
    .sort((a, b) => a.rank - b.rank)
    .map(({ item }) => item);
}

function nameOf({ host, port }: BrokerHost): string {
  return isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`;
}

/** Read for each connection, so that a renewed certificate needs no restart. */
async function readTlsOptions({ tls }: MessagingSettings): Promise<ConnectionOptions> {
  if (!tls) return {};
  const read = async (option: string, path: string | undefined): Promise<Buffer | undefined> => {
    try {
      return path === undefined ? undefined : await readFile(path);
    } catch (error) {
      throw new BrokerError("tls", `cannot read ${option}: ${messageOf(error)}`);
    }
  };
  // A list of our own replaces all that Node.js trusts by itself.
  const trusted = async (): Promise<(string | Buffer)[]> => [
    ...rootCertificates,
    ...(await systemCertsAsync().catch(() => [])),
    await read("NODE_EXTRA_CA_CERTS", process.env.NODE_EXTRA_CA_CERTS).then(
      (extra) => extra ?? "",
      () => "",
    ),
  ];
  return {
    ca: (await read("ssl_ca_file", tls.caFile)) ?? (await trusted()),
    cert: await read("ssl_cert_file", tls.certFile),
    key: await read("ssl_key_file", tls.keyFile ?? tls.certFile),
    ...(!tls.checkHostName && { checkServerIdentity: () => undefined }),
  };
}

async function connectTo(
  host: BrokerHost,
  settings: MessagingSettings,
  tls: ConnectionOptions,
  cancel: AbortSignal,
): Promise<Connection> {
  const socket = new AbortController();
  const destroy = (): void => socket.abort();
  const timer = setTimeout(destroy, CONNECT_TIMEOUT_MS);
  cancel.addEventListener("abort", destroy);
  const address = {
    protocol: settings.tls ? "amqps" : "amqp",
    hostname: host.host,
    port: host.port,
    vhost: encodeURIComponent(settings.vhost),
    // amqplib gives up after two to three silent intervals.
    heartbeat: Math.ceil(settings.heartbeatSeconds / 3),
  };
  const options = {
    ...tls,
    signal: socket.signal,
    noDelay: true,
    keepAlive: true,
    keepAliveDelay: 30_000,
    credentials: credentialsOf(host, settings),
    clientProperties: { connection_name: `holdfast:${process.pid}` },
  };
  try {
    const model = await connect(address, options);
    // Each error is followed by "close", which carries it too.
    model.on("error", () => undefined);
    return { broker: nameOf(host), model, destroy };
  } finally {
    clearTimeout(timer);
    cancel.removeEventListener("abort", destroy);
  }
}

function credentialsOf(host: BrokerHost, { loginMethod }: MessagingSettings): ReturnType<typeof credentials.external> {
  if (loginMethod === "EXTERNAL") return credentials.external();
  return credentials[loginMethod === "PLAIN" ? "plain" : "amqplain"](host.username, host.password);
}

/** amqplib tells the steps of a failed handshake apart only in its messages. */
function diagnose(error: unknown, host: BrokerHost, settings: MessagingSettings): BrokerError {
  const text = messageOf(error).replace(/\s+/g, " ").trim();
  const code = String(codeOf(error));
  const failure = (kind: BrokerErrorKind, what: string): BrokerError =>
    new BrokerError(kind, `broker ${nameOf(host)} ${what}`);

  if (code === "ABORT_ERR") return failure("unreachable", `did not answer in ${CONNECT_TIMEOUT_MS / 1000} s`);
  if (text.startsWith("SASL mechanism")) {
    return failure("login", `does not offer ${settings.loginMethod}: check rabbit_login_method`);
  }
  if (text.includes("ACCESS-REFUSED")) {
    return settings.loginMethod === "EXTERNAL"
      ? failure("login", "has no user for our certificate: check ssl_cert_file")
      : failure("login", "refused the user name or password: check transport_url");
  }
  if (text.startsWith("Expected ConnectionOpenOk")) {
    const vhost = JSON.stringify(settings.vhost);
    return failure("vhost", `refused the vhost ${vhost}: check transport_url, and the user's permissions there`);
  }
  if (code === "ERR_TLS_CERT_ALTNAME_INVALID") {
    return failure(
      "tls",
      "has a certificate for another host name: check transport_url, or set ssl_enforce_hostname_verification = false",
    );
  }
  if (code === "ERR_SSL_WRONG_VERSION_NUMBER") return failure("tls", "does not speak TLS: check ssl and the port");
  if (/^ERR_OSSL_|^ERR_SSL_.*ALERT/.test(code)) {
    return failure(
      "tls",
      `did not get a client certificate that it accepts (${code}): check ssl_cert_file and ssl_key_file`,
    );
  }
  if (/CERT|SIGNATURE|^ERR_SSL_|^INVALID_(CA|PURPOSE)$/.test(code)) {
    return failure("tls", `cannot be trusted (${text}): check ssl_ca_file`);
  }
  if (code === "ECONNRESET" || code === "undefined") {
    return failure("unreachable", `broke off the handshake (${text}): if that lasts, check ssl and the port`);
  }
  return failure("unreachable", `is unreachable (${code})`);
}
