import { decodeLeases } from "./lease.js";
import { readDatagram, writeDatagram } from "./udp.js";
import { answerV4 } from "./v4.js";
import { answerV6 } from "./v6.js";

/** The frame that answers a guest's, if that is a request which gets an answer. */
export function answerFrame(frame: Buffer, userdata: Buffer): Buffer | undefined {
  const request = readDatagram(frame);
  const leases = request && decodeLeases(userdata, request.from.ip.length);
  const answer = leases && (request.from.ip.length === 4 ? answerV4 : answerV6)(request, leases);
  return answer && writeDatagram(answer);
}
