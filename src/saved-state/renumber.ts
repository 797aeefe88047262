// A guest that is plugged again gets a new ofport, so saved flows are rewritten for the numbers that the switch has now.
import { Reg } from "../pipeline/tables.js";

/** Open vSwitch gives out numbers below 32768, and a request for this one is unlikely. Frames sent here go nowhere. */
export const NOWHERE = 65279;

const REGISTERS = [Reg.port, Reg.sender, Reg.location].join("|");
/** Every place where a flow that the agent writes can have an ofport. The switch prints a register in hexadecimal. */
const OFPORTS = new RegExp(
  `(?<=\\b(?:in_port|${REGISTERS})=|\\boutput:)(?:0x[0-9a-f]+|\\d+)\\b|(?<=\\bset_field:)\\d+(?=->(?:${REGISTERS})\\b)`,
  "g",
);

/** These registers also hold 0 for "none", and the values of `Location`. */
function isOfport(value: number): boolean {
  return value > 0 && value <= NOWHERE;
}

export function ofportsIn(text: string): number[] {
  return (text.match(OFPORTS) ?? []).map(Number).filter(isOfport);
}

/** `numbers` has the new ofport for each old one whose interface is still there. */
export function renumber(text: string, numbers: ReadonlyMap<number, number>): string {
  return text.replace(OFPORTS, (old) => (isOfport(Number(old)) ? String(numbers.get(Number(old)) ?? NOWHERE) : old));
}
