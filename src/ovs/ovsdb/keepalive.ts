const TICKS = 4;

/**
 * Notices a peer that has gone silent: probes it when it is quiet, and gives up on it after `timeoutMs`.
 * It counts ticks and reads no clock, so that a stall of our own process is not blamed on the peer.
 */
export class Keepalive {
  private silentTicks = 0;
  private readonly timer: NodeJS.Timeout;

  constructor(timeoutMs: number, probe: () => void, giveUp: () => void) {
    this.timer = setInterval(() => {
      this.silentTicks++;
      if (this.silentTicks === 2) probe();
      else if (this.silentTicks > TICKS) giveUp();
    }, timeoutMs / TICKS).unref();
  }

  heard(): void {
    this.silentTicks = 0;
  }

  stop(): void {
    clearInterval(this.timer);
  }
}
