// haproxy's configuration. It names no guest: those are in a map, which changes while haproxy runs.
import { join } from "node:path";
import { isIP, isIPv6 } from "node:net";
import { gatewayOf } from "./addresses.js";
import type { MetadataSettings } from "./options.js";

/** Of one provider address. cloud-init makes about a hundred requests, one after the other. */
const MOST_CONNECTIONS = 16;
const MOST_REQUESTS_IN_10_S = 300;
const NOBODY = 65534;

export type Files = Readonly<Record<"config" | "map" | "socket" | "pid" | "ca" | "client", string>>;

/** The Python agent takes a process for its proxy if the command line has this word. */
export const PROXY_NAME = "host_metadata_proxy";

export function filesIn(stateDirectory: string): Files {
  const at = (name: string): string => join(stateDirectory, "metadata", name);
  return {
    config: at(`${PROXY_NAME}.cfg`),
    map: at("guests.map"),
    socket: at("haproxy.sock"),
    pid: at("haproxy.pid"),
    ca: at("ca.pem"),
    client: at("client.pem"),
  };
}

export interface Identity {
  readonly instanceId: string;
  readonly projectId: string;
  readonly fixedIp: string;
}

/** A tenant chooses a port's `device_id`, and it goes into a header and into a command for haproxy. */
export function isPlainId(text: string): boolean {
  return /^[\w.-]{1,255}$/.test(text);
}

/** A guest's value in the map. */
export function entryOf({ instanceId, projectId, fixedIp }: Identity, { sign }: MetadataSettings): string {
  return [instanceId, projectId, sign(instanceId), fixedIp].join("/");
}
const HEADERS = ["X-Instance-ID", "X-Tenant-ID", "X-Instance-ID-Signature", "X-Forwarded-For"];

function tlsWords({ tls, nova: { host } }: MetadataSettings, files: Files): string[] {
  if (!tls) return [];
  const authority = tls.caFile === undefined ? "@system-ca" : files.ca;
  return [
    tls.insecure ? "ssl verify none" : `ssl verify required ca-file ${authority} verifyhost ${host}`,
    ...(isIP(host) ? [] : [`sni str(${host})`]),
    ...(tls.certFile === undefined ? [] : [`crt ${files.client}`]),
  ];
}

export function configOf(settings: MetadataSettings, files: Files, dropsRoot: boolean): string {
  const { nova, range, listenPort, tls } = settings;
  return `global
  maxconn 4096
  nbthread 1
  no strict-limits
  hard-stop-after 60s
  stats socket ${files.socket} mode 600 level admin expose-fd listeners
  ${dropsRoot ? `uid ${NOBODY}\n  gid ${NOBODY}` : ""}

listen metadata
  mode http
  bind ${gatewayOf(range)}:${listenPort} tcp-ut 30s
  option httpclose
  retries 3
  timeout connect 10s
  timeout http-request 10s
  timeout client 30s
  timeout server 30s

  stick-table type ip size 64k expire 20s store conn_cur,http_req_rate(10s)
  tcp-request connection track-sc0 src
  tcp-request connection reject if { sc0_conn_cur gt ${MOST_CONNECTIONS} }
  http-request deny deny_status 429 if { sc0_http_req_rate gt ${MOST_REQUESTS_IN_10_S} }

  http-request set-var(txn.guest) src,map_str(${files.map})
  http-request deny unless { var(txn.guest) -m found }
  # Nova reads X_Instance_ID as X-Instance-ID, and has other ways in, such as X-Metadata-Provider.
  http-request del-header x- -m beg
  http-request del-header _ -m sub
  http-request del-header forwarded
  http-request del-header connection
${HEADERS.map((name, i) => `  http-request set-header ${name} %[var(txn.guest),field(${i + 1},/)]`).join("\n")}
  ${tls ? `http-request set-header Host ${isIPv6(nova.host) ? `[${nova.host}]` : nova.host}:${nova.port}` : ""}
  server nova ${[`${nova.host}:${nova.port}`, ...tlsWords(settings, files)].join(" ")}
`;
}
