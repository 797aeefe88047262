import { readFileSync, writeFileSync } from "node:fs";
import { hostname } from "node:os";
import { expect } from "chai";
import fc from "fast-check";
import { readSource } from "../../src/config/files.js";
import { Given } from "../../src/config/given.js";
import { describeProblem, loadConfig, type Sources } from "../../src/config/load.js";
import type { OptionName } from "../../src/config/options.js";
import { SUPPORTED } from "../unit/config/options-page.js";
import { isKnown } from "../../src/config/unread.js";
import { Values } from "../../src/config/values.js";
import { CHECKOUT, run, scratch } from "../lab/index.js";
import { FEATURES } from "../../src/features/index.js";

interface Reading {
  values: Record<OptionName, unknown>;
  reported: object;
  error?: string;
}

const DEBIAN_FILES = ["/etc/neutron/plugins/ml2/openvswitch_agent.ini", "/etc/neutron/neutron.conf"];
/** Placement's options are compared as they are reported. The check of the broker's name has a stricter default. */
const COMPARED = Object.keys(SUPPORTED).filter((option) => !/resource_provider|hostname_verification/.test(option));

let written = 0;
function sources(texts: string[], env = {}): Sources {
  const files = texts.map((text) => {
    const path = `${scratch("oslo-config")}/${++written}.conf`;
    writeFileSync(path, text);
    return { kind: "file" as const, path };
  });
  return { files, env };
}

const url = (text: string) => sources([`[DEFAULT]\ntransport_url = ${text}`]);
const debian = (edit: (text: string) => string) =>
  sources([...DEBIAN_FILES.map((path) => edit(readFileSync(path, "utf8"))), "[ovs]\nlocal_ip = 192.0.2.1"]);

const CASES: Record<string, Sources> = {
  "no option at all": sources([""]),
  "Debian's files": debian((text) => text),
  "Debian's files with CRLF and trailing blanks": debian((text) => text.replaceAll("\n", " \t\r\n")),
  "Debian's files with every default written out": debian((text) => text.replace(/^#(\w+ = [^<\n]+)$/gm, "$1")),
  "the samples": sources(
    ["neutron.conf", "openvswitch_agent.ini"].map((name) => readFileSync(`${CHECKOUT}/etc/${name}`, "utf8")),
  ),
  "quotes, colons, case and repeats": sources([
    `[OVS]\ntunnel_bridge: 'a'\nlocal_ip="2001:db8::1"\n[Agent]\ntunnel_types = gre\nl2_population=YES\n[ovs]
of_listen_port = +6_634\nbridge_mappings = a : br-a ,\n\tb:br-b,,\n[AGENT]\ntunnel_types = vxlan , geneve,
report_interval = 2.5e0\ndscp =\n[securitygroup]\npermitted_ethertypes = 0x4008, 0x88F7\nenable_security_group = oFF`,
  ]),
  substitution: sources([
    "[DEFAULT]\nhost = a\nlog_dir = $state_path/log\nlog_file = ${host}.log$\ncontrol_exchange = $$x\\$y${OVS.tunnel_bridge}",
    "[DEFAULT]\nhost = b\n[ovs]\ntunnel_bridge = $integration_bridge-$host\nvhostuser_socket_dir = /v$local_ip",
  ]),
  "aliases and the environment": sources(
    ["[DEFAULT]\nlog_file = /a\nlogfile = /b\nhost = a\nlog_dir = /old", "[DEFAULT]\nlogdir = /new"],
    { OS_DEFAULT__HOST: "b", OS_AGENT__DSCP: "8", OS_OVS__BRIDGE_MAPPINGS: "p:br-$host" },
  ),
  Placement: sources([
    `[ovs]\nbridge_mappings = a:br-a,b:br-b,c:br-c\nresource_provider_bandwidths = br-a:1:2,br-b::3,br-c
resource_provider_hypervisors = br-a:x\nresource_provider_inventory_defaults = allocation_ratio:1.5,max_unit:9
resource_provider_packet_processing_with_direction = :1:2,other::4`,
  ]),
  "escapes in passwords": url("rabbit://u%40x:p$$a\\$s%2F%25%zz:@=+%C3%A9@h:5673/v%2Fh"),
  "several brokers": url("rabbit://a:b@h1:1,c:d@h2:2,e:f@h3,//?heartbeat_rate=4"),
  "an IPv6 broker": url("rabbit://a:b@[2001:db8::1]:2"),
  "brokers on several lines": url("rabbit://a:b@h1,\n  c:d@h2/%2F"),
};

/** Files of short, odd lines, about options whose values are free text. */
const GENERATED = (() => {
  const pieces = ["a", "b c", "$$", "$host", "${debug}", ..." \t\"'=:#;$\\[]%"];
  const value = fc.array(fc.constantFrom(...pieces), { maxLength: 5 }).map((chosen) => chosen.join(""));
  const starts = ["control_exchange=", "control_exchange : ", "log_file = ", "logfile=", "LOG_FILE=", "#", "x="];
  const line = fc.oneof(
    { weight: 5, arbitrary: fc.tuple(fc.constantFrom(...starts), value).map((parts) => parts.join("")) },
    fc.constantFrom("", " ", "[DEFAULT]", "[default]", "[ DEFAULT]", "[DEFAULT] "),
  );
  const file = fc.tuple(fc.array(line, { maxLength: 5 }), fc.constantFrom("\n", "\r\n", "\r"));
  return fc
    .sample(fc.array(file, { minLength: 1, maxLength: 2 }), { seed: 1803919, numRuns: 200 })
    .map((files) => sources(files.map(([lines, end]) => ["[DEFAULT]", ...lines].join(end))));
})();

/** holdfast's value of an option, in the form that oslo.config gives it. */
function asOslo(option: OptionName, values: Values, theirs: unknown) {
  const value: unknown = values.get(option);
  if (option === "[DEFAULT] host" || option === "[oslo_messaging_rabbit] hostname") return value ?? hostname();
  if (option === "[ovs] ovsdb_connection") return values.get(option).join();
  if (option === "[securitygroup] firewall_driver" && !values.isSet(option)) return null;
  if (option === "[securitygroup] permitted_ethertypes") {
    return values.get(option).map((type) => `0x${type.toString(16).toUpperCase()}`);
  }
  if (value === undefined) return theirs === "" ? "" : null;
  return JSON.parse(JSON.stringify(value, (_, part) => (part instanceof Map ? Object.fromEntries(part) : part)));
}

function expectSame(given: Sources, reading: Reading) {
  const values = new Values(new Given(SUPPORTED, given.files.flatMap(readSource), given.env, {}));
  const ours = Object.entries(reading.values).map(([option, theirs]) => [
    option,
    asOslo(option as OptionName, values, theirs),
  ]);
  const texts = given.files.map(({ path }) => readFileSync(path, "utf8").slice(0, 300));
  expect(Object.fromEntries(ours), JSON.stringify(texts)).to.deep.equal(reading.values);
}

describe("the configuration, beside the real oslo.config", () => {
  const cases = [...Object.values(CASES), ...GENERATED];
  let options: string[], readings: Reading[];

  before(async () => {
    const request = `${scratch("oslo-config")}/request.json`;
    writeFileSync(request, JSON.stringify({ wanted: COMPARED, cases }));
    ({ options, readings } = JSON.parse(await run(["python3", `${import.meta.dirname}/oslo-config.py`, request])));
  });

  it("knows every option of the agent's own sections", () => {
    const own = options.filter((option) => /^\[(ovs|agent|securitygroup|oslo_messaging_rabbit)\]/.test(option));
    expect(own).to.include("[ovs] local_ip");
    expect(own.filter((option) => !isKnown(option, SUPPORTED))).to.deep.equal([]);
  });

  for (const [name, given] of Object.entries(CASES)) {
    it(`reads ${name} alike, with no false alarm`, () => {
      const reading = readings[cases.indexOf(given)]!;
      const { settings, problems } = loadConfig(given, FEATURES);
      expect(reading.error).to.equal(undefined);
      expect(problems.map(describeProblem)).to.deep.equal([]);
      expectSame(given, reading);
      expect(settings!.reported).to.deep.include(reading.reported);
    });
  }

  it("reads generated files alike", () => {
    let compared = 0;
    for (const given of GENERATED) {
      const reading = readings[cases.indexOf(given)]!;
      // holdfast also refuses an exchange without a name.
      if (reading.error || reading.values["[DEFAULT] control_exchange"] === "") continue;
      expectSame(given, reading);
      compared++;
    }
    expect(compared).to.be.above(GENERATED.length / 2);
  });
});
