import { mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "chai";
import { Notifier } from "../../../src/service/notify.js";

// The scenarios try the real systemd. Here a script stands in for systemd-notify, and notes its arguments.
describe("the notifier", () => {
  let folder: string;
  let warnings: string[];
  const log = { debug() {}, info() {}, error() {}, warn: (message: string) => warnings.push(message) };
  const notifier = (env = {}) => new Notifier(log, { PATH: folder, NOTIFY_SOCKET: join(folder, "sent"), ...env });
  const sent = () =>
    readFileSync(join(folder, "sent"), "utf8")
      .replace(/USEC=\d+/, "USEC")
      .split("\n")
      .slice(0, -1);

  beforeEach(() => {
    warnings = [];
    folder = mkdtempSync(join(tmpdir(), "holdfast-notify-"));
    writeFileSync(join(folder, "sent"), "");
    writeFileSync(join(folder, "systemd-notify"), `#!/bin/sh\nprintf '%s\\n' "$*" >>"$NOTIFY_SOCKET"`, { mode: 0o755 });
  });
  afterEach(() => rmSync(folder, { recursive: true }));

  it("keeps the order, merges a burst, and keeps a reload apart from its end", async () => {
    const systemd = notifier();
    await Promise.all([
      systemd.status("a"),
      systemd.status("b"),
      systemd.ready(),
      systemd.reloading(),
      systemd.ready(),
    ]);
    await systemd.status("b");
    await systemd.status("c\nMAINPID=1");
    expect(sent()).to.deep.equal(["STATUS=b READY=1", "RELOADING=1 MONOTONIC_USEC", "READY=1", "STATUS=c\\nMAINPID=1"]);
  });

  it("does nothing outside systemd", async () => {
    await notifier({ NOTIFY_SOCKET: undefined }).ready();
    expect([sent(), warnings]).to.deep.equal([[], []]);
  });

  it("warns once when it cannot notify", async () => {
    const systemd = notifier({ PATH: join(folder, "none") });
    await systemd.ready();
    await systemd.watchdog();
    expect(warnings).to.have.length(1);
  });

  it("says READY again if that could not be sent", async () => {
    const systemd = notifier();
    renameSync(join(folder, "systemd-notify"), join(folder, "away"));
    await systemd.ready();
    renameSync(join(folder, "away"), join(folder, "systemd-notify"));
    await systemd.status("a");
    await systemd.status("b");
    expect(sent()).to.deep.equal(["STATUS=a READY=1", "STATUS=b"]);
  });

  it("heeds only its own process's watchdog", () => {
    expect(notifier({ WATCHDOG_USEC: "60000000", WATCHDOG_PID: `${process.pid}` }).watchdogIntervalMs).to.equal(15000);
    expect(notifier({ WATCHDOG_USEC: "60000000", WATCHDOG_PID: "0" }).watchdogIntervalMs).to.equal(undefined);
  });
});
