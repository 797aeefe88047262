import type { Service } from "./service.js";

/** A part of the control plane, which a scenario may end and start again. */
export abstract class Daemon {
  abstract readonly service: Service;

  /** Starts it unless it runs, and returns once it serves. */
  abstract start(): Promise<void>;

  async stop(signal: NodeJS.Signals = "SIGTERM"): Promise<void> {
    await this.service.stop(signal);
  }

  /** Much quicker than `stop`. */
  kill(): Promise<void> {
    return this.stop("SIGKILL");
  }
}
