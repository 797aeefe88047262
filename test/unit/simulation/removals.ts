// What tools/safeguards runs. Each removal is made in a copy of the checkout.
import { spawnSync } from "node:child_process";
import { cpSync, mkdtempSync, readFileSync, realpathSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const [PASS, DATAPLANE, AGENT] = ["agent/reconciler", "dataplane/dataplane", "agent/agent"];

const [WAIT, AHEAD] = ["dataplane/restore-wait", "agent/head-start"];

const GUARD = ", guard: guardOf(vif)";

const REMOVALS: Record<string, [file: string, code: string, instead?: string]> = {
  "probe first": [PASS, "if (!this.probed) return {", "if (false) return {"],
  "refuse an old switch": [PASS, "await refuseOldSwitch(sw.vswitchd)", "true"],
  "hold for the ports' answers": [PASS, "holdForAnswers(ports.states) ??"],
  "hold for a feature": [PASS, "forFeature ??"],
  "hold for a port that would be cut off": [PASS, "?? holdForCutOffs(ports.states, settings, adopted)"],
  "hold for a refused uplink": [PASS, "adopted, lacksUplink)", "adopted)"],
  "wait for ovsdb-server": [PASS, "if (!sw.ovsdb.state.connected) return;"],
  "withdraw marks": [PASS, "await this.portRows.withdrawMarks(dirty);"],
  "reserve the old flows' local VLANs": [PASS, "swapped ? new Set() : adopted.localVlans", "new Set()"],
  "seal unwired ports": [PASS, "await this.portRows.seal(dirty, (port) => this.isToBeWired(port));"],
  "write early rows": [PASS, "({ earlyRows = [] }) => earlyRows", "() => []"],
  "add meters before flows": [PASS, "await meters.put(", "void ("],
  "delete meters after flows": [PASS, "if (!integration.watch.connected) return;", "await meters.removeUnused();"],
  "forget an arriving port's MAC": [PASS, "this.learnedMacs.forgetArrivals(dirty);"],
  "adopt learned MACs": [PASS, 'if (adopted.pipeline === "other")', "if (false)"],
  "tag after the flows": [
    PASS,
    "if (!integration.watch.connected) return;",
    "await this.portRows.tag(dirty, dirty, { patches: [], checksum: [] });",
  ],
  "leave a quarantined port unwired": [PASS, "!mapping || flowBlocker ||", "!mapping ||"],
  "wait for the flood list": [PASS, "!unreachable.has(localVlan)", "true"],
  "store the ports' checksum": [PASS, "downReporter.checksumChange(this.integrationRow) ??"],
  "note a bridge's lost flows": [PASS, 'if (isBehind) this.parts.ports.send(port, { kind: "flows-lost" });'],
  "wait for revalidation": [AGENT, "await this.environment.sw.vswitchd.revalidated()"],
  "flush a new local VLAN's zone": [DATAPLANE, "await this.integration.watch.flushZone(localVlan)"],
  "forget a new local VLAN's MACs": [DATAPLANE, "this.forgetVlan(localVlan);\n      newVlans", "newVlans"],
  "forget the MACs behind a removed tunnel": [DATAPLANE, "retires?.ofport !== undefined &&", "false &&"],
  "write br-int last": [DATAPLANE, "of bridgeNames(settings))", "of bridgeNames(settings).reverse())"],
  "confirm that packets enter the pipeline": ["dataplane/bridge", " && this.bypass === undefined;\n  }", ";\n  }"],
  "install all after a time-out": ["dataplane/bridge", "this.invalidate();\n        throw error;", "throw error;"],
  "secure a bridge before its controller": ["pipeline/bridge-rows", "change.edit.failMode === undefined", "true"],
  "secure a standalone bridge after its flows": [PASS, "await setup.secureBridges();"],
  "wait for every bridge before a local VLAN's release": [
    DATAPLANE,
    "if (!bridges.every(({ inStep }) => inStep)) return;",
  ],
  "guard a port's tag": ["ports/rows", `edit${GUARD}`, "edit"],
  "guard a port's mark and report record": ["ports/rows", `}${GUARD}`, "}"],
  "guard a port's bandwidth limit": ["features/qos/rows", GUARD],
  "guard a port's meter ids": ["features/qos/meters", GUARD],
  "guard a trunk's record on its guest": ["features/trunks/rows", ", guard: guardOf(guest)"],
  "guard a transaction in ovsdb-server": ["ovs/ovsdb/changes", "this.guard(change.guard)", "{}"],
  "join patch ports after the flows": [
    "dataplane/bridge-setup",
    "missingPatchChanges(settings, writer.view));",
    'missingPatchChanges(settings, writer.view));\nawait this.fix("", "", patchChanges(settings, writer.view, () => true));',
  ],
  "restore the flows before the wait ends": [WAIT, "known || !view.bridges.has(name)", "true"],
  "make the controllers services for the wait's end": ["pipeline/restore-rows", ".filter(isPrimary)", ".slice(9)"],
  "give the controllers their types back after the wait": [WAIT, "[...key, ...toFormerTypes(view)]", "key"],
  "complete the protocols during the wait": [WAIT, "protocols.length > 0", "false"],
  "claim ovs-ctl's wait": ["pipeline/restore-rows", 'OURS = "TRUE"', 'OURS = "true"'],
  "lift the meters during the wait": ["dataplane/meter-table", "(await this.isWaiting())", "false"],
  "let ovs-ctl restore other bridges during the wait": [WAIT, "this.claimed = true;"],
  "end the wait when its command hangs up": [WAIT, "this.holders--;"],
  "end the wait for a daemon that stays away": [WAIT, "elapsedMs >= START_MS", "false"],
  "end the wait for flows that are not taken": [WAIT, "elapsedMs >= INSTALL_MS", "false"],
  "end the wait without the server": [WAIT, 'owner === "holdfast" || elapsedMs', "elapsedMs"],
  "end the wait at a stop": [AGENT, "this.dataplane.restoreWait.stop()", "0"],
  "copy the groups of a port that goes ahead": ["features/firewall/index", "randomInt(1, 2 ** 32)", "0"],
  "go ahead only on the same shared flows": [AHEAD, "this.closed ||= missing.length > 0;"],
  "go ahead only on an unused ofport": [AHEAD, "!this.usedOfports?.has(", "!new Set().has("],
  "go ahead only without limits": ["features/qos/index", "this.limits.has(portId) ? undefined : []", "[]"],
  "go ahead only without a saved state": [PASS, " && !savedState.inUse"],
  "keep the local VLAN of a port that is ahead": [AHEAD, 'this.parts.ports.send(port, { kind: "opened" });'],
  "seal a port that goes ahead": [AHEAD, "await this.portRows.sealArrivalsAhead(arriving.map(({ port }) => port));"],
  "seal a port that is no longer ahead": [AHEAD, "left.filter((port) => this.parts.ports.has(port))", "[]"],
  "clear the record before the up report": ["ports/up-reporter", ' || state.report === "clearing-record"'],
};

const copy = mkdtempSync(join(tmpdir(), "holdfast-removals-"));
for (const name of ["src", "test/unit", "package.json", "tsconfig.json"])
  cpSync(name, join(copy, name), { recursive: true });
symlinkSync(realpathSync("node_modules"), join(copy, "node_modules"));

/** The title of the first test that fails, if one does. */
function firstFailure(): string | undefined {
  const files = ["safeguards", "restore-wait", "head-start"].map((name) => `test/unit/simulation/${name}.test.ts`);
  const args = ["--exit", "--bail", "--reporter=json", ...files];
  const { stdout, stderr } = spawnSync("node_modules/.bin/mocha", args, { cwd: copy, encoding: "utf8" });
  if (stdout === "") throw new Error(`The tests did not run: ${stderr}`);
  return JSON.parse(stdout).failures[0]?.title;
}

try {
  if (firstFailure()) throw new Error("A test fails with nothing removed.");
  for (const [name, [file, code, instead = ""]] of Object.entries(REMOVALS)) {
    if (!name.includes(process.argv[2] ?? "")) continue;
    const path = join(copy, `src/${file}.ts`);
    const original = readFileSync(path, "utf8");
    if (!original.includes(code)) throw new Error(`src/${file}.ts no longer has the code to ${name}.`);
    writeFileSync(path, original.replace(code, instead));
    const failure = firstFailure();
    writeFileSync(path, original);
    console.log(failure ? `caught  ${name}: ${failure}` : `MISSED  ${name}`);
    if (!failure) process.exitCode = 1;
  }
} finally {
  rmSync(copy, { recursive: true });
}
