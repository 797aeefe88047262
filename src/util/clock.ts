// The wall clock can be stepped, so it is only for time stamps. Every interval uses `performance.now()` or a timer.

/** Less than this is taken for jitter between the two clocks, so that one instant keeps one stamp. */
const STEP_MS = 1000;

let origin = performance.timeOrigin;

/** Now, in milliseconds since 1970. */
export function timeStamp(): number {
  return Date.now();
}

/** The stamp of an instant of `performance.now()`, by the wall clock as it is set now. Its age stays true after a step. */
export function timeStampOf(instant: number): number {
  const current = Date.now() - performance.now();
  if (Math.abs(current - origin) >= STEP_MS) origin = current;
  return Math.floor(origin + instant);
}
