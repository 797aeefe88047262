// The only file that imports a feature.
import type { Feature } from "../agent/feature.js";
import { ancillary } from "./ancillary/index.js";
import { dhcp } from "./dhcp/index.js";
import { dropCounts, dropSamples } from "./drops/index.js";
import { dvr } from "./dvr/index.js";
import { fdb } from "./fdb/index.js";
import { firewall } from "./firewall/index.js";
import { hybrid } from "./hybrid/index.js";
import { localIp } from "./local-ip/index.js";
import { log } from "./log/index.js";
import { metadata } from "./metadata/index.js";
import { portHints } from "./port-hints/index.js";
import { qos } from "./qos/index.js";
import { smartnic } from "./smartnic/index.js";
import { trunks } from "./trunks/index.js";
import { tunnels } from "./tunnels/index.js";

export const FEATURES: readonly Feature[] = [
  firewall,
  hybrid,
  tunnels,
  qos,
  dvr,
  trunks,
  ancillary,
  portHints,
  dropCounts,
  dropSamples,
  fdb,
  localIp,
  log,
  dhcp,
  metadata,
  smartnic,
];
