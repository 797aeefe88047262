import { option } from "../../config/options.js";
import { list, text } from "../../config/types.js";
import type { Values } from "../../config/values.js";

const MAPPINGS = "[fdb] shared_physical_device_mappings" as const;

export const OPTIONS = {
  [MAPPINGS]: option(list(text), "", "For the fdb extension: physnet:device for each NIC that SR-IOV guests share"),
};

export interface SharedDevice {
  readonly physnet: string;
  readonly device: string;
}

declare module "../../config/options.js" {
  interface OptionTables {
    fdb: typeof OPTIONS;
  }
}

declare module "../../config/settings.js" {
  interface Settings {
    readonly sharedDevices?: readonly SharedDevice[];
  }
}

/** The name becomes a word in the input of `bridge -batch`. */
export function isDeviceName(name: string): boolean {
  return /^\w[\w.+-]{0,14}$/.test(name);
}

export function resolveSharedDevices(values: Values): SharedDevice[] | undefined {
  if (!values.get("[agent] extensions").includes("fdb")) return undefined;
  const pairs = values.get(MAPPINGS).map((item) => item.split(":").map((part) => part.trim()));
  const fix = "Write physnet:device for each shared NIC, with commas between the pairs";
  if (pairs.some(([physnet, device = "", ...rest]) => !physnet || !isDeviceName(device) || rest.length > 0))
    values.refuse(MAPPINGS, "it is not a list of physical networks and network devices", fix);
  else if (pairs.length === 0 && values.good(MAPPINGS))
    values.refuse("[agent] extensions", "fdb has no device to work on", `Set ${MAPPINGS}, or remove fdb`);
  return pairs.map(([physnet = "", device = ""]) => ({ physnet, device }));
}
