// A process that sends one bundle of several megabytes, for tests that kill it meanwhile.

import { Ofctl } from "../../../src/ovs/openflow/ofctl.js";
import { manyFlows, quiet } from "./lone-switch.js";

await new Ofctl(process.argv[2]!, quiet).bundle("br-int", manyFlows(60_000, 7));
