// oslo.messaging's `rabbit://user:password@host:port,user:password@host:port/vhost?option=value`.
import { unescape } from "node:querystring";
import { BadValue } from "./problem.js";
import type { BrokerHost } from "./settings.js";
import { endpoint, text } from "./types.js";

export interface TransportUrl {
  readonly hosts: readonly BrokerHost[];
  readonly vhost: string;
  /** Overrides of `[oslo_messaging_rabbit]`. */
  readonly query: ReadonlyMap<string, string>;
}

const FORM = "rabbit://USER:PASSWORD@HOST:PORT/VHOST";
const ESCAPES = "In a password, write / as %2F, ? as %3F, # as %23 and a comma as %2C";

export function parseTransportUrl(written: string): TransportUrl {
  // Python's URL parser drops these, so a list of brokers may run over several lines.
  const url = text(written.replace(/[\t\n]/g, "").trimStart());
  const [, scheme, authority = "", path = "", query = ""] =
    /^([a-z][a-z0-9+.-]*):\/\/([^/?#]*)([^?#]*)(?:\?([^#]*))?/i.exec(url) ?? [];
  if (scheme === undefined) throw new BadValue("is not a URL", `Write ${FORM}`);
  if (!/^(rabbit|kombu)$/i.test(scheme)) {
    throw new BadValue("asks for a transport other than RabbitMQ", `Write ${FORM}, and set ssl = true for TLS`);
  }
  // Otherwise part of the password would be taken for the name of a host or a user, and be logged as one.
  if (url.slice(scheme.length + "://".length + authority.length).includes("@")) {
    throw new BadValue("has an @ after the end of its hosts", `${ESCAPES}. In a virtual host, write @ as %40`);
  }
  if (/:.*,[^:,]*:?@/.test(authority)) {
    throw new BadValue("has a comma in a password, or a broker without its password", ESCAPES);
  }
  const hosts = authority.split(",").filter((part) => part.trim() !== "");
  return {
    hosts: hosts.length > 0 ? hosts.map(parseHost) : [parseHost("localhost")],
    vhost: unescape(path.slice(1)) || "/",
    query: new Map([...new URLSearchParams(query)].filter(([, value]) => value !== "")),
  };
}

function parseHost(part: string): BrokerHost {
  const at = part.lastIndexOf("@");
  const [username = "", ...password] = part.slice(0, Math.max(at, 0)).split(":");
  const address = part.slice(at + 1).trim();
  try {
    return {
      ...endpoint(5672)(address.replace(/^(?=:|$)/, "localhost")),
      username: unescape(username) || "guest",
      password: unescape(password.join(":")) || "guest",
    };
  } catch (error) {
    if (!(error instanceof BadValue)) throw error;
    throw new BadValue("has a broker that is not HOST or HOST:PORT", `Write ${FORM}. ${ESCAPES}`);
  }
}
