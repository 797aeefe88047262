import * as lab from "../../lab/index.js";
import { describeCalls } from "./calls.js";
import { describeConnecting } from "./connecting.js";
import { describeGaps } from "./gaps.js";
import { describeModes } from "./modes.js";
import { Rig } from "./rig.js";

describe("a messaging session, against RabbitMQ and oslo.messaging", () => {
  const rig = new Rig();
  lab.useLab();
  before("start the broker", () => rig.start());

  describeConnecting(rig);
  describeCalls(rig);
  describeGaps(rig);
  describeModes(rig);
});
