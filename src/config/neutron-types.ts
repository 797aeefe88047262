// The types of options that have a syntax or a vocabulary of their own.
import { BadValue } from "./problem.js";
import { deviceName, dictionary, endpoint, float, integer, list, text, type Type } from "./types.js";

export const bridgeMappings: Type<Map<string, string>> = (value) => {
  const mappings = dictionary("physnet:bridge", deviceName)(value);
  if (new Set(mappings.values()).size === mappings.size) return mappings;
  throw new BadValue("maps two physical networks to one bridge", "Give each physical network a bridge of its own");
};

export const firewallDriver: Type<"openvswitch" | "iptables_hybrid" | "noop"> = (value) => {
  if (/^(openvswitch|neutron\.agent\.linux\.openvswitch_firewall(\.firewall)?[.:]OVSFirewallDriver)$/.test(value)) {
    return "openvswitch";
  }
  if (/^(iptables_hybrid|neutron\.agent\.linux\.iptables_firewall[.:]OVSHybridIptablesFirewallDriver)$/.test(value)) {
    return "iptables_hybrid";
  }
  if (/^(|noop|neutron\.agent\.firewall[.:]NoopFirewallDriver)$/.test(value)) return "noop";
  throw new BadValue(
    "is a firewall driver that holdfast does not have",
    /iptables/i.test(value)
      ? "That one is for the Linux bridge agent, and filters nothing on Open vSwitch. Choose iptables_hybrid or openvswitch"
      : "Choose openvswitch, iptables_hybrid or noop",
  );
};

export function extensions(known: readonly string[]): Type<string[]> {
  const fix = `Remove all but ${known.join(", ")}, or keep the Python agent on this host`;
  return list((name) => {
    if (known.includes(name)) return name;
    throw new BadValue("asks for an extension that holdfast does not have", fix);
  });
}

export const ethertypes: Type<number[]> = list((item) => {
  if (/^0x[0-9a-f]{1,4}$/i.test(item)) return Number(item);
  throw new BadValue("is not a list of hexadecimal ethertypes", "Write each like 0x4008");
});

export const ovsdbConnections: Type<string[]> = (value) => {
  const connections = list(ovsdbConnection)(value);
  if (connections.length === 0) throw new BadValue("is empty", "Remove the line to get the default");
  return connections;
};

function ovsdbConnection(value: string): string {
  if (/^unix:./.test(text(value))) return value;
  if (!/^(tcp|ssl):/.test(value)) {
    throw new BadValue("is not an OVSDB connection", "Write tcp:HOST:PORT, ssl:HOST:PORT or unix:PATH");
  }
  const { host, port } = endpoint(6640)(value.slice(4));
  return `${value.slice(0, 4)}${host.includes(":") ? `[${host}]` : host}:${port}`;
}

/** What a bridge or hypervisor offers Placement, by direction. Null leaves a direction out of the inventory. */
export type Rates = Map<string, Record<string, number | null>>;

export function rates(owner: string, directions: readonly string[]): Type<Rates> {
  return (value) => {
    const parsed: Rates = new Map();
    for (const item of list(text)(value)) {
      const [name = "", ...amounts] = item.split(":");
      if (amounts.length > 0 && amounts.length !== directions.length) {
        throw new BadValue("has the wrong number of fields", `Write ${[owner, ...directions].join(":")}`);
      }
      if (parsed.has(name)) throw new BadValue(`names a ${owner} twice`, "Remove one of the two");
      const amount = (index: number): number | null => (amounts[index] ? integer(0)(amounts[index]) : null);
      parsed.set(name, Object.fromEntries(directions.map((direction, index) => [direction, amount(index)])));
    }
    return parsed;
  };
}

export const inventory: Type<Map<string, number>> = dictionary("field:number", (value, field) => {
  const counts = ["min_unit", "max_unit", "reserved", "step_size"];
  if (field === "allocation_ratio") return float(0)(value);
  if (counts.includes(field)) return integer(0)(value);
  throw new BadValue("has an unknown field", `Choose from allocation_ratio, ${counts.join(", ")}`);
});
