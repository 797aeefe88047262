// The wall clock can be stepped, so it is only for time stamps. Every interval uses `performance.now()` or a timer.

/** Now, in milliseconds since 1970. */
export function timeStamp(): number {
  return Date.now();
}
