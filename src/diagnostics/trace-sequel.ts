// What an operator needs after the verdict: where the packet is still lost, what would allow it, and where to go on.
import type { Snapshot } from "../agent/snapshot.js";
import { pairFor, ruleFor } from "../control/advice.js";
import type { PacketQuestion } from "../control/requests.js";
import type { Trace, Trouble } from "../control/shapes.js";
import { parseIp } from "../model/values.js";
import type { Directory } from "../neutron/directory.js";
import { dropReasonIn, isDrop } from "../pipeline/dropping.js";
import type { PortState } from "../ports/state.js";
import { holderOf, remoteEndOf, type FarEnd } from "./trace-far-end.js";
import { lossOn, mayNotSendFrom } from "./trace-loss.js";
import type { Leg } from "./trace-packet.js";

type Passage = Pick<Trace, "filters" | "steps" | "outputs">;

export function isForAgent({ outputs }: Passage): boolean {
  return outputs.some(({ kind }) => kind === "agent");
}

interface Traced {
  readonly port: PortState;
  readonly question: PacketQuestion;
  /** Known beforehand for DHCP and metadata. */
  readonly far: FarEnd | undefined;
  readonly legs: readonly [Leg, ...Leg[]];
  /** One for each leg that the packet has reached. */
  readonly passages: readonly Passage[];
  readonly troubles: readonly Trouble[];
}

function adviceFor({ packet, sender, receiver }: Leg, { filters, steps }: Passage, isReply = false): string | null {
  const refusal = filters.find(({ allowedBy }) => allowedBy === null);
  if (refusal) {
    // A stateful port lets a reply through if a rule allows the packet that it answers.
    const judge = [sender, receiver].find((end) => end?.vif.claim === refusal.portId);
    const protocol = packet.protocol.replace(/^icmp\/0$/, "icmp/8").replace("icmpv6/129", "icmpv6/128");
    const opener = { protocol, source: packet.destination, destination: packet.source };
    return ruleFor(
      isReply && judge?.config?.protection === "stateful" ? opener : packet,
      refusal.direction,
      refusal.groups[0],
    );
  }
  const spoofs = dropReasonIn(steps.at(-1)?.actions ?? "") === "spoofed-source";
  return spoofs && sender?.config ? pairFor(packet.source, sender.config.portId, sender.config.mac) : null;
}

export async function sequelOf(
  snapshot: Snapshot,
  directory: Directory,
  { port, question, far: known, legs, passages, troubles }: Traced,
): Promise<Pick<Trace, "lost" | "toAllow" | "remote">> {
  const sending = legs[0].sender === port;
  // The leg that is furthest from the port, and its two ends as seen from there.
  const { packet, sender, receiver } = sending ? (legs[1] ?? legs[0]) : legs[0];
  const [inner, outer] = sending ? [sender, receiver] : [receiver, sender];
  const [near, beyond] = sending ? [packet.source, packet.destination] : [packet.destination, packet.source];
  const [networkId, address] = [inner?.config?.networkId, parseIp(beyond.address)];
  const far = known ?? (!outer && networkId && address ? await holderOf(snapshot, directory, networkId, address) : {});
  const remote = remoteEndOf(snapshot, far, question, near, beyond.address);

  const [leg, passage] = [legs[passages.length - 1], passages.at(-1)] as [Leg, Passage];
  const last = passage.steps.at(-1);
  if (last?.bridge === snapshot.settings.bridges.integration && isDrop(last.actions))
    return { lost: null, toAllow: adviceFor(leg, passage, question.reply), remote };
  // The agent answers this one itself.
  if (isForAgent(passage) || passage.steps.some(({ actions }) => actions.includes("controller(")))
    return { lost: null, toAllow: null, remote: null };
  const [onTheWay] = passages.flatMap((each, i) => lossOn(snapshot, legs[i] as Leg, each.steps, troubles) ?? []);
  const { address: target } = leg.packet.destination;
  const mute = leg.receiver?.config && mayNotSendFrom(leg.receiver, target) ? leg.receiver.config : undefined;
  const unanswered =
    mute && `port ${mute.portId} may not answer from ${target}, which is neither its address nor one of its pairs`;
  const toAllow = mute ? pairFor({ mac: mute.mac, address: target }, mute.portId, mute.mac) : null;
  return { lost: onTheWay ?? unanswered ?? far.lost ?? null, toAllow, remote };
}
