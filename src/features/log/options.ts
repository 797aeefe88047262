import { flag, number, option } from "../../config/options.js";
import { integer, optional, text } from "../../config/types.js";
import type { Values } from "../../config/values.js";

const [RATE, BURST] = ["[network_log] rate_limit", "[network_log] burst_limit"] as const;
const FILE = "[network_log] local_output_log_base" as const;
const LARGEST = 2 ** 31 - 1;

export const OPTIONS = {
  [RATE]: number(integer(0, LARGEST), 100, "For the log extension: the most packets logged in a second, 100 or more"),
  [BURST]: number(integer(0, LARGEST), 25, "How many more may be logged at once, 25 or more"),
  [FILE]: option(optional(text), "", "The file of the packet log. Unset: syslog"),
  "[DEFAULT] use_journal": flag(false, "Send the packet log of the log extension to the journal instead of syslog"),
};

export interface PacketLogSettings {
  readonly rate: number;
  readonly burst: number;
  readonly file?: string;
  readonly journal: boolean;
}

declare module "../../config/options.js" {
  interface OptionTables {
    log: typeof OPTIONS;
  }
}

declare module "../../config/settings.js" {
  interface Settings {
    readonly packetLog?: PacketLogSettings;
  }
}

export function resolvePacketLog(values: Values): PacketLogSettings | undefined {
  if (!values.get("[agent] extensions").includes("log")) return undefined;
  for (const name of [RATE, BURST]) {
    const least = OPTIONS[name].default;
    if (values.get(name) < Number(least))
      values.refuse(name, "it is too low", `Give a whole number of ${least} or more`);
  }
  if (values.get("[securitygroup] firewall_driver") === "noop" || !values.get("[securitygroup] enable_security_group"))
    values.warn("[agent] extensions", "log has nothing to log without security groups", "Choose a firewall_driver");
  const [rate, burst] = [values.get(RATE), values.get(BURST)];
  return { rate, burst, file: values.get(FILE), journal: values.get("[DEFAULT] use_journal") };
}
