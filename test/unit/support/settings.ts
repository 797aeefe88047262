import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { describeProblem, loadConfig } from "../../../src/config/load.js";
import type { Settings } from "../../../src/config/settings.js";
import type { Log } from "../../../src/util/log.js";
import { FEATURES } from "../../../src/features/index.js";

export const HOST = "compute1";
export const LOCAL_IP = "198.51.100.1";

const BASE = `
[DEFAULT]
host = ${HOST}
transport_url = rabbit://guest:guest@127.0.0.1:1/
[agent]
tunnel_types = vxlan
l2_population = true
[ovs]
local_ip = ${LOCAL_IP}
bridge_mappings = physnet1:br-ex
[securitygroup]
firewall_driver = openvswitch
`;

/** The settings of an ordinary compute node, with this INI text laid over them. */
export function settingsWith(ini = ""): Settings {
  const folder = mkdtempSync(join(tmpdir(), "holdfast-settings-"));
  try {
    const files = [BASE, ini].map((text, index) => {
      const path = join(folder, `${index}.conf`);
      writeFileSync(path, text);
      return { kind: "file" as const, path };
    });
    const { settings, problems } = loadConfig({ files, env: {} }, FEATURES);
    if (!settings) throw new Error(problems.map(describeProblem).join("\n"));
    return settings;
  } finally {
    rmSync(folder, { recursive: true });
  }
}

/** Keeps all but debug lines, each as `level: message`. */
export function recordingLog(): Log & { lines: string[] } {
  const lines: string[] = [];
  const at = (level: string) => (message: string) => void lines.push(`${level}: ${message}`);
  return { lines, debug: () => {}, info: at("info"), warn: at("warn"), error: at("error") };
}
