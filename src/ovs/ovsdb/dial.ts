import { readFileSync } from "node:fs";
import net from "node:net";
import tls from "node:tls";
import type { TlsFiles } from "../../config/settings.js";
import { messageOf } from "../../util/errors.js";
import { OvsdbError } from "./errors.js";

const DEFAULT_PORT = 6640;
const INET = /^(?<scheme>tcp|ssl):(?:\[(?<ipv6>[^\]]+)\]|(?<name>[^:]+))(?::(?<port>\d+))?$/;

/** Starts to connect to `unix:PATH`, `tcp:HOST:PORT` or `ssl:HOST:PORT`. What is written meanwhile is held back. */
export function dial(target: string, files: TlsFiles = {}): net.Socket {
  if (target.startsWith("unix:")) return net.connect({ path: target.slice("unix:".length) });
  const parts = INET.exec(target)?.groups;
  if (!parts) throw new OvsdbError("not tcp:HOST:PORT, ssl:HOST:PORT or unix:PATH");
  const address = { host: parts.ipv6 ?? parts.name, port: Number(parts.port ?? DEFAULT_PORT) };
  try {
    const socket = parts.scheme === "tcp" ? net.connect(address) : tls.connect({ ...address, ...tlsOptions(files) });
    return socket.setNoDelay();
  } catch (error) {
    throw new OvsdbError(messageOf(error));
  }
}

/** The files are read for each connection, so that a renewed certificate needs no restart. */
function tlsOptions({ caFile, certFile, keyFile }: TlsFiles): tls.ConnectionOptions {
  // With the name unchecked, the public authorities would vouch for anybody.
  if (caFile === undefined) throw new OvsdbError("ssl: needs ssl_ca_cert_file");
  return {
    ca: readFileSync(caFile),
    cert: certFile === undefined ? undefined : readFileSync(certFile),
    key: keyFile === undefined ? undefined : readFileSync(keyFile),
    // Certificates from ovs-pki name no host. Like OVS's own clients, trust whatever the authority has signed.
    checkServerIdentity: () => undefined,
  };
}
