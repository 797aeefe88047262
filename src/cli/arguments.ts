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

export function portId(text: string): string {
  if (/^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i.test(text)) return text.toLowerCase();
  throw new InvalidArgumentError("Give the port's whole id, which is a UUID.");
}
