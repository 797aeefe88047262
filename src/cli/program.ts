// The commands and their help. Each loads its code only when it runs, so that asking the agent stays quick.
import { Command, Option } from "commander";
import { timeStamp } from "../util/clock.js";
import { VERSION } from "../util/version.js";
import { instantOf, mtu, portId, seconds, unitName, upTo } from "./arguments.js";
import { keepHeapSmall } from "./heap.js";
import { addConfigOptions, sourcesOf } from "./options.js";

const PORT = "a port's id or the start of it, or its interface, MAC, address, instance or name";
const EXIT_CODES = `
Exit codes:
  0  good
  1  not in sync, refused, dropped or timed out
  2  a mistake in usage or configuration
  3  the agent is not running`;
const PROTOCOLS = ["tcp", "udp", "sctp", "icmp", "arp", "protocol", "dhcp", "metadata"];
const PEER = ["to", "from", "routed"];

/** The Python agent's command line has no word for `run`. */
export function withCommand(args: readonly string[], program = "holdfast"): string[] {
  const isAgent = program.endsWith("/neutron-openvswitch-agent");
  const meansRun = isAgent ? /^(?!--version$)(-|$)/ : /^--config-(file|dir)(=|$)/;
  return meansRun.test(args[0] ?? "") ? ["run", ...args] : [...args];
}

function addTraceOptions(command: Command): Command {
  const protocol = (flags: string, help: string, parse?: (text: string) => number): Option => {
    const option = new Option(flags, help);
    option.conflicts(PROTOCOLS.filter((name) => name !== option.name()));
    return parse ? option.argParser(parse) : option;
  };
  return command
    .addOption(new Option("--to <peer>", "the port sends to this address, or port of this host").conflicts("from"))
    .option("--from <peer>", "the port receives from this address, or port of this host")
    .addOption(protocol("--tcp <port>", "TCP to this port number", upTo(65535)))
    .addOption(protocol("--udp <port>", "UDP to this port number", upTo(65535)))
    .addOption(protocol("--sctp <port>", "SCTP to this port number", upTo(65535)))
    .addOption(protocol("--icmp [type]", "ICMP or ICMPv6 (the default is a ping)", upTo(255)))
    .addOption(protocol("--arp", "an ARP request"))
    .addOption(protocol("--protocol <number>", "another IP protocol", upTo(255)))
    .addOption(
      protocol("--dhcp", "the port's request for a lease").conflicts([
        ...PEER,
        "address",
        "mac",
        "peerMac",
        "sourcePort",
      ]),
    )
    .addOption(protocol("--metadata", "the port's request to the metadata service").conflicts(PEER))
    .addOption(new Option("--reply", "trace the reply to that packet").conflicts("arp"))
    .option("--source-port <port>", "the sender's port number (default: 49152, or DHCP's own)", upTo(65535))
    .option("--address <ip>", "use this in place of the port's own address")
    .option("--mac <mac>", "use this in place of the port's own MAC")
    .option("--peer-mac <mac>", "the MAC of the peer, or of the router that leads to it")
    .addOption(
      new Option("--routed", "the peer lies beyond a router that has a port here").conflicts(["peerMac", "arp"]),
    )
    .option("-v, --verbose", "show each flow that matched");
}

function addSpanOptions(command: Command): Command {
  const instant = (text: string): number => instantOf(text, timeStamp());
  return command
    .argument("[port]", PORT)
    .option("--since <time>", 'from this time on, such as 03:10, "2030-01-31 03:10" or 15m', instant)
    .option("--until <time>", "up to this time", instant);
}

export function createProgram(exit: (code: number) => void): Command {
  const program = new Command("holdfast")
    .description("An Open vSwitch L2 agent for OpenStack Neutron that restarts without losing a packet")
    .version(VERSION)
    .enablePositionalOptions()
    .exitOverride()
    .showHelpAfterError("Add --help for the usage.")
    .addHelpText("after", `\nExample:\n  holdfast status\n${EXIT_CODES}`);

  function add(
    usage: string,
    description: string,
    examples: string[],
    act: (command: Command) => Promise<number>,
  ): Command {
    const lines = examples.map((example) => `  holdfast ${example}`);
    const command = program.command(usage).description(description);
    if (usage !== "run") command.option("--json", "print JSON");
    return command
      .addHelpText("after", `\nExample${lines.length > 1 ? "s" : ""}:\n${lines.join("\n")}`)
      .action(async () => exit(await act(command)));
  }
  const ask = (): Promise<typeof import("./ask.js")> => import("./ask.js");
  const asService = async (command: Command): Promise<number | undefined> =>
    (await import("./as-service.js")).asService(command.name(), sourcesOf(command), command.opts());
  const unit = (help: string): Option => new Option("--unit <name>", help).argParser(unitName);
  const inUnit = (): Option =>
    unit("use this unit's arguments, user and sandbox").conflicts(["configFile", "configDir"]);
  const first = (command: Command): string => command.processedArgs[0] as string;

  const files = "--config-file /etc/neutron/neutron.conf --config-file /etc/neutron/plugins/ml2/openvswitch_agent.ini";
  addConfigOptions(
    add("run", "run the agent", [`run ${files}`], async (command) => {
      keepHeapSmall();
      return (await import("./run.js")).run(sourcesOf(command));
    }),
  );

  add(
    "status",
    "show the agent's phase, connections, flows and ports",
    ["status", "status --wait 60"],
    async (command) => (await ask()).status(command.opts()),
  ).option("--wait <seconds>", "wait this long for the agent to be in sync", seconds);

  add("ports", "list the ports, and say why any is not wired", ["ports", "ports 10.0.0.5"], async (command) =>
    (await ask()).ports(command.args[0], command.opts()),
  )
    .argument("[port]", PORT)
    .option("--unplugged", "list the ports that are bound to this host and not plugged");

  const traces = ["trace 3f2a9c1e --from 192.0.2.7 --tcp 22", "trace 10.0.0.5 --to 10.0.0.6 --icmp"];
  addTraceOptions(
    add("trace", "ask the switch whether a port may send or receive a packet, and why", traces, async (command) =>
      (await ask()).trace(first(command), command.opts()),
    ).argument("<port>", PORT),
  );

  add("flows", "list the flows with their tables and owners", ["flows", "flows tap3f2a9c1e-77"], async (command) =>
    (await ask()).flows(command.args[0], command.opts()),
  ).argument("[port]", PORT);

  const drops = ["drops --since 03:10 --until 03:15", "drops 10.0.0.5 --follow"];
  addSpanOptions(
    add("drops", "count dropped packets by port and reason, with samples", drops, async (command) =>
      (await import("./records.js")).drops(command.args[0], command.opts()),
    ),
  ).addOption(new Option("-f, --follow", "print drops as they happen").conflicts("until"));

  addSpanOptions(
    add("history", "list what has changed, and when", ["history --since 2h", "history 10.0.0.5"], async (command) =>
      (await import("./records.js")).history(command.args[0], command.opts()),
    ),
  );

  add("probe", "ping the tunnel peers, also at full MTU", ["probe", "probe 198.51.100.7 --mtu 9000"], async (command) =>
    (await import("./probe.js")).probe(command.args, command.opts()),
  )
    .argument("[peer...]", "a tunnel endpoint's address (default: every peer of this host)")
    .option("--mtu <bytes>", "the packet size to expect (default: the MTU of local_ip's device)", mtu);

  addConfigOptions(
    add(
      "support-bundle",
      "gather the state of the agent and the switch, without secrets",
      ["support-bundle compute7.tar.gz"],
      async (command) =>
        (await import("./support-bundle.js")).supportBundle(first(command), sourcesOf(command), command.opts()),
    ).argument("<file>", "the .tar.gz archive to make"),
  );

  const waits = ["wait-port 3f2a9c1e-77b0-4c55-9d1a-0e6b8f4d2a10 --iface-id-ver 7 --timeout 30"];
  add("wait-port", "wait until a port's flows are installed", waits, async (command) =>
    (await ask()).waitPort(first(command), command.opts()),
  )
    .argument("<port-id>", "the port's id", portId)
    .option("--iface-id-ver <version>", "wait for this incarnation of the port")
    .option("--timeout <seconds>", "give up after this long", seconds, 60);

  add("resync", "pull everything from the server again, and repair the switch", ["resync"], async (command) =>
    (await ask()).resync(command.opts()),
  ).option("--timeout <seconds>", "wait this long for the sync", seconds, 300);

  addConfigOptions(
    add(
      "check",
      "find all that would keep holdfast from running here",
      ["check", `check --offline ${files}`],
      async (command) =>
        (await asService(command)) ?? (await import("./check.js")).check(sourcesOf(command), command.opts()),
    )
      .option("--offline", "read only the configuration")
      .addOption(inUnit()),
  );

  addConfigOptions(
    add(
      "plan",
      "show what a start would change on the switch, and change nothing",
      ["plan", "plan --flows"],
      async (command) =>
        (await asService(command)) ?? (await import("./plan.js")).plan(sourcesOf(command), command.opts()),
    )
      .option("--flows", "list each flow that would be added or removed")
      .addOption(inUnit()),
  );

  const dryRun = ["--dry-run", "say whether it would go ahead, and change nothing"] as const;
  add("take-over", "have the Python agent's unit run holdfast", ["take-over --dry-run", "take-over"], async (command) =>
    (await import("./take-over.js")).takeOver(command.opts()),
  )
    .option(...dryRun)
    .addOption(unit("the Python agent's unit, if it has an unusual name"))
    .option("--force", "go ahead even if the plan cuts off or renumbers a running port")
    .option("--timeout <seconds>", "go back unless it is in sync after this long", seconds, 300);

  add("hand-back", "undo a take-over", ["hand-back --dry-run", "hand-back"], async (command) =>
    (await import("./hand-back.js")).handBack(command.opts()),
  )
    .option(...dryRun)
    .option("--force", "start the Python agent whatever the checks find")
    .option("--timeout <seconds>", "wait this long for the Python agent's flows", seconds, 300);

  addConfigOptions(
    add("restart", "restart the service, unless it could not come back into sync", ["restart"], async (command) =>
      (await import("./restart.js")).restart(sourcesOf(command), command.opts()),
    )
      .option(...dryRun)
      .option("--force", "restart whatever the checks find")
      .option("--timeout <seconds>", "wait this long for the sync", seconds, 300),
  );

  const upgrades = [
    "restart-switch -- apt-get install openvswitch-switch",
    "restart-switch -- systemctl restart openvswitch-switch",
  ];
  add(
    "restart-switch",
    "run a command that restarts Open vSwitch, and keep running conversations going",
    upgrades,
    async (command) =>
      (await import("./restart-switch.js")).restartSwitch(command.args as [string, ...string[]], command.opts()),
  )
    .argument("<command...>", "the command that upgrades or restarts it, with its arguments")
    .passThroughOptions()
    .option(...dryRun)
    .option("--timeout <seconds>", "wait this long for the switch after the command", seconds, 120);

  addConfigOptions(
    add("sweep", "after a roll-back, remove holdfast's unreachable flows", ["sweep --wait 300"], async (command) =>
      (await import("./sweep.js")).sweep(sourcesOf(command), command.opts()),
    ).option("--wait <seconds>", "wait this long for the other agent to take over", seconds, 0),
  );
  return program;
}
