import type { Settings } from "../config/settings.js";
import type { Log } from "../log/log.js";
import { ServerLink } from "../neutron/link.js";
import { Mirror } from "../neutron/mirror.js";
import { connectSwitch } from "../dataplane/switch.js";
import { Agent, type FeatureMaker } from "./agent.js";
import { AncillaryBridges } from "./features/ancillary.js";
import { DistributedRouting } from "./features/distributed-routing.js";
import { PortHints } from "./features/port-hints.js";
import { Qos } from "./features/qos.js";
import { Trunks } from "./features/trunks.js";
import { thisMachine } from "./machine.js";
import type { World } from "./world.js";

export function featuresFor(settings: Settings): FeatureMaker[] {
  const makers: FeatureMaker[] = [(world) => new AncillaryBridges(world)];
  if (settings.distributedRouting) makers.push((world, { wake }) => new DistributedRouting(world, wake));
  if (settings.trunks) makers.push((world, events) => new Trunks(world, events));
  if (settings.qos) makers.push((world, events) => new Qos(world, events, world.meters));
  if (settings.bridges.datapathType === "netdev") makers.push((world, events) => new PortHints(world, events));
  return makers;
}

/** An agent for this host. Nothing is connected until it runs. */
export function createAgent(settings: Settings, log: Log): Agent {
  const { firewall } = settings;
  const link: ServerLink = new ServerLink(settings, log, () => agent.heartbeat);
  const securityGroups = firewall.driver === "openvswitch" && firewall.enabled;
  const world: World = {
    settings,
    log,
    machine: thisMachine,
    ...connectSwitch(settings, log),
    link,
    mirror: new Mirror(settings.host, link.api, log, { qos: settings.qos, securityGroups }),
  };
  const agent = new Agent(world, featuresFor(settings));
  return agent;
}
