// The types of the commands' own arguments.
import { InvalidArgumentError } from "commander";

/** A longer time would overflow Node's timers, which then fire at once. */
const MOST_SECONDS = 1_000_000;

export function seconds(text: string): number {
  if (/^\d+(\.\d+)?$/.test(text) && Number(text) <= MOST_SECONDS) return Number(text);
  throw new InvalidArgumentError(`Give a number of seconds from 0 to ${MOST_SECONDS}.`);
}

export function upTo(most: number): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) <= most) return Number(text);
    throw new InvalidArgumentError(`Give a whole number from 0 to ${most}.`);
  };
}

export function unitName(text: string): string {
  if (/^\w[\w:.@-]{0,200}$/.test(text)) return text.endsWith(".service") ? text : `${text}.service`;
  throw new InvalidArgumentError("Give the name of a service, such as neutron-openvswitch-agent.");
}

export function portId(text: string): string {
  if (/^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i.test(text)) return text.toLowerCase();
  throw new InvalidArgumentError("Give the port's whole id, which is a UUID.");
}

export function mtu(text: string): number {
  if (/^\d+$/.test(text) && Number(text) >= 576 && Number(text) <= 65_535) return Number(text);
  throw new InvalidArgumentError("Give a number of bytes from 576 to 65535.");
}

const UNIT_MS = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const CLOCK = /^([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?$/;
const DATE = /^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)?))?$/;

/** In milliseconds since 1970. A time without a zone is local, and one without a date is the last that has passed. */
export function instantOf(text: string, now: number): number {
  const [, amount, unit] = /^(\d{1,9})([smhd])$/.exec(text) ?? [];
  if (unit) return now - Number(amount) * UNIT_MS[unit as keyof typeof UNIT_MS];
  const [, hours, minutes, second = "0"] = CLOCK.exec(text) ?? [];
  if (hours) {
    const date = new Date(now);
    return date.setHours(Number(hours), Number(minutes), Number(second), 0) <= now
      ? date.getTime()
      : date.setDate(date.getDate() - 1);
  }
  const [, day = "", clock = "00:00"] = DATE.exec(text) ?? [];
  const parsed = Date.parse(`${day}T${clock}`);
  // JavaScript takes 30 February for a day in March.
  if (day && !Number.isNaN(parsed) && new Date(day).toISOString().startsWith(day)) return parsed;
  throw new InvalidArgumentError(
    'Give a time such as 03:12 or "2030-01-31 03:12", or an age such as 90s, 15m, 2h or 3d.',
  );
}
