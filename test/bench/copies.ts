// Thousands of ports and rules, copied in the database from one that the API has made. The API would take minutes.
import * as lab from "../lab/index.js";

const { database } = lab.cloud;
const PORT_TABLES = [
  "ml2_port_bindings",
  "ml2_port_binding_levels",
  "portsecuritybindings",
  "securitygroupportbindings",
];
let serial = 0;

/** Repeats a table's matching rows for each row of `copies`, with some columns replaced by expressions. */
async function copyRows(table: string, where: string, replaced: Record<string, string>): Promise<string> {
  const columns = (await database.sql(`show columns from ${table}`)).split("\n").map((line) => line.split("\t")[0]!);
  const values = columns.map((name) => replaced[name] ?? `original.\`${name}\``);
  return `insert into ${table} select ${values.join()} from ${table} original, copies where original.${where};`;
}

/** `copies` has a new id, a serial number `n` and an `attribute` id for each. */
async function copy(table: string, id: string, count: number, rows: Promise<string>[], result: string) {
  const attribute = await database.sql(`select standard_attr_id from ${table} where id = '${id}'`);
  const output = await database.sql(`
    create temporary table copies select seq, seq + ${serial} n, cast(uuid() as char(36)) id,
      seq + (select max(id) from standardattributes) attribute from seq_1_to_${count};
    update copies set id = concat(left(md5(id), 8), '-', mid(md5(id), 9, 4), '-4000-8000-', right(md5(id), 12));
    ${await copyRows("standardattributes", `id = ${attribute}`, { id: "copies.attribute" })}
    ${(await Promise.all(rows)).join("\n")}
    ${result}`);
  serial += count;
  return output.split("\n").map((line) => line.split("\t"));
}

/** An address that no copy gets, for a port that the API makes on a network with copies. */
export function lowAddress({ subnets: [subnet] }: lab.Network): lab.Fields {
  const n = ++serial % 4000;
  return { fixed_ips: [{ ip_address: subnet!.cidr.replace(/0\.0\/16$/, `${1 + (n >> 8)}.${n & 255}`) }] };
}

/** The server pushes nothing about them. */
export async function makePorts(network: lab.Network, fields: lab.Fields, count: number): Promise<lab.Port[]> {
  const first = await lab.cloud.port(network, { ...fields, ...lowAddress(network) });
  if (count === 1) return [first];
  const own = { port_id: "copies.id" };
  const mac_address = "concat('fa:16:3f:00:', lower(insert(lpad(hex(n), 4, 0), 3, 0, ':')))";
  const ip_address = "inet_ntoa((inet_aton(ip_address) & 0xffff0000) + 0x2000 + n)";
  const rows = [
    copyRows("ports", `id = '${first.id}'`, { id: "copies.id", standard_attr_id: "attribute", mac_address }),
    copyRows("ipallocations", `port_id = '${first.id}'`, { ...own, ip_address }),
    ...PORT_TABLES.map((table) => copyRows(table, `port_id = '${first.id}'`, own)),
  ];
  const made = await copy(
    "ports",
    first.id,
    count - 1,
    rows,
    "select id, mac_address from ports join copies using (id)",
  );
  return [first, ...made.map(([id, mac]) => ({ ...first, id: id!, mac_address: mac!, fixed_ips: [] }))];
}

/** Rules for single TCP ports, from the group's own members. */
export async function makeRules(group: lab.Resource, count: number): Promise<void> {
  const fields = { protocol: "tcp", port_range_min: 10_000, port_range_max: 10_000, remote_group_id: "self" };
  const first = await lab.cloud.rule(group, fields);
  const port = "10000 + seq";
  const replaced = { id: "copies.id", standard_attr_id: "attribute", port_range_min: port, port_range_max: port };
  await copy(
    "securitygrouprules",
    first.id,
    count - 1,
    [copyRows("securitygrouprules", `id = '${first.id}'`, replaced)],
    "",
  );
}
