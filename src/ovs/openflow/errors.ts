import { Retryable } from "../../util/errors.js";

/** ovs-vswitchd is down or hangs, the bridge is missing, or a request was refused. The message is one line. */
export class SwitchError extends Retryable {}

/** ovs-ofctl or the switch refused a flow, so nothing was changed. Sending the same again will not help. */
export class FlowRejected extends SwitchError {
  constructor(
    message: string,
    /** The flow's index among those that were sent, where that can be told. */
    readonly line?: number,
  ) {
    super(message);
  }
}
