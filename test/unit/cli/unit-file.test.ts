import { expect } from "chai";
import { commandOf, expandName, parseService, quoteArgument } from "../../../src/cli/systemd/unit-file.js";
import { commandFor, type Unit } from "../../../src/cli/systemd/units.js";

describe("a unit's file", () => {
  const checkOf = (line: string) =>
    commandFor({ settings: [["ExecStart", line]] as Unit["settings"] } as Unit, ["check"])?.join(" ");

  it("gives its [Service] section alone, with continued lines joined across comments", () => {
    const text =
      "[Unit]\nConflicts=a\n[Service]\n# no \\\nUser = b\nExecStart=c \\\n; no\n  d\n[Install]\nWantedBy=e\n";
    expect(parseService(text)).to.deep.equal([
      ["User", "b"],
      ["ExecStart", "c    d"],
    ]);
  });

  it("gives the last command, in its own quotes", () => {
    const settings = parseService(`[Service]\nExecStart=old\nExecStart=\nExecStart=-new "a \\" b" --c='d e' $F`);
    expect(commandOf(settings)).to.deep.equal(["new", '"a \\" b"', "--c='d e'", "$F"]);
  });

  it("has its run replaced, whichever runtime starts holdfast", () => {
    expect(checkOf("holdfast run $OPTIONS")).to.equal("holdfast check $OPTIONS");
    expect(checkOf("/opt/node /opt/main.js --config-file=/a")).to.equal(
      "/opt/node /opt/main.js check --config-file=/a",
    );
  });

  it("is not taken for holdfast's if a wrapper or the Python agent runs", () => {
    for (const line of ['sh -c "holdfast run"', "docker run holdfast", "neutron-openvswitch-agent --config-file a"])
      expect(checkOf(line), line).to.equal(undefined);
  });

  it("gets outside text as one word, with nothing to expand", () => {
    expect(quoteArgument("--log-file=/var/log/a.log")).to.equal("--log-file=/var/log/a.log");
    expect(quoteArgument('a "b"\nUser=root %h $X ;')).to.equal('"a \\"b\\"\\nUser=root %%h $$X ;"');
  });

  it("keeps its own name in a copy", () => {
    expect(expandName("%n %N %p %i %%i %t", "a@b.service")).to.equal("a@b.service a@b a b %%i %t");
  });
});
