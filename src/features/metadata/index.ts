// The metadata_path extension: each host leads its own guests to Nova's metadata API. See docs/metadata.md.
import type { Context, Feature, Manager } from "../../agent/feature.js";
import type { TracedLeg, Tracer } from "../../agent/tracer.js";
import type { FoundSwitch } from "../../dataplane/adoption.js";
import { hasDevice, type Host, type PortConfig } from "../../model/host.js";
import { lastGood, type LeftOut } from "../../model/resources.js";
import { remembered } from "../../model/same.js";
import type { SwitchView } from "../../model/switch.js";
import { familyOf, isGroupMac, parseIp, parseMac, type Ip, type Uuid } from "../../model/values.js";
import { ofportOf, vifsOn, type Vif } from "../../model/vif.js";
import { logLeftOut } from "../../neutron/cache/answers.js";
import { RECHECK_MS } from "../../neutron/cache/resource-cache.js";
import type { Push } from "../../neutron/decode/push.js";
import type { Contribution } from "../../pipeline/contribution.js";
import { flowSet, portOwner, type FlowSet } from "../../pipeline/flow-set.js";
import { Listener, meterIdOf } from "../../pipeline/packet-in.js";
import { innerOfport, outerOfport, physicalPatch } from "../../pipeline/patches.js";
import { Addresses, gatewayOf, macFor } from "./addresses.js";
import { DhcpPorts } from "./dhcp-ports.js";
import { compileGuest, compileProxyPort, type Path, type Translation } from "./flows.js";
import { entryOf, isPlainId } from "./haproxy-config.js";
import { examine, findLoss, needsOf } from "./host.js";
import { Keeper } from "./keeper.js";
import { OPTIONS, resolveMetadata, type MetadataSettings } from "./options.js";
import { holderOf, MOST_ADDRESSES, recordedIn, recordWrites } from "./records.js";
import { TAP, tapWrites } from "./tap.js";

/** Of what one port sends to the proxy. A request takes about six packets. */
const METER = { unit: "pktps", rate: 1000, burst: 2000 } as const;
const PROXY = { kind: "agent", interface: "metadata_path", portId: null, peer: null, vlan: null } as const;

interface Guest {
  readonly port: PortConfig;
  readonly localVlan: number;
  readonly vif: Vif;
  /** Each with its value in the proxy's map. */
  readonly translations: readonly (Translation & { readonly entry: string })[];
}

const isCompute = ({ deviceOwner }: PortConfig): boolean => deviceOwner.startsWith("compute:");

/** Signs again only when the port has changed. */
const entriesOf = remembered((port: PortConfig, instanceId: string, projectId: string, settings: MetadataSettings) =>
  port.fixedIps
    .filter(({ ip }) => familyOf(ip) === 4)
    .map(({ ip: fixedIp }) => ({ fixedIp, entry: entryOf({ instanceId, projectId, fixedIp }, settings) })),
);

class MetadataPath implements Manager {
  readonly recheckMs = RECHECK_MS;
  readonly tracer: Tracer = {
    explain: (leg) => ({ outputs: this.reachesProxy(leg) ? [{ ...PROXY, bridge: this.settings.bridge }] : [] }),
    obstacleOf: (leg) => {
      const failure = this.reachesProxy(leg) ? this.keeper.failure : undefined;
      return Promise.resolve(failure && `the metadata proxy has a fault: ${failure}`);
    },
  };
  private readonly addresses: Addresses;
  private readonly dhcpPorts: DhcpPorts;
  private readonly keeper: Keeper;
  /** The addresses that the last agent has given out, which need not wait for the proxy. */
  private adopted = new Map<string, Ip>();
  private followsPython = false;
  private leftOut = new Map<Uuid, readonly LeftOut[]>();

  constructor(
    private readonly context: Context,
    private readonly settings: MetadataSettings,
  ) {
    this.addresses = new Addresses(settings.range);
    this.dhcpPorts = new DhcpPorts(context);
    this.keeper = new Keeper(context, settings, () => this.addresses.hasRested(performance.now()));
  }

  adopt({ view, outerFlows, pipeline }: FoundSwitch): void {
    const recorded = vifsOn(view.bridges.get(this.context.settings.bridges.integration)).flatMap(recordedIn);
    const flows = outerFlows.get(this.settings.bridge) ?? [];
    this.addresses.adopt(
      recorded,
      flows.flatMap(({ match }) => parseIp(match.get("nw_dst") ?? "") ?? []),
    );
    this.adopted = new Map(recorded);
    this.followsPython = pipeline === "other";
    this.keeper.inherited = pipeline === "holdfast";
  }

  observe(_view: SwitchView, ports: readonly PortConfig[]): void {
    this.dhcpPorts.want(new Set(ports.filter(isCompute).map(({ networkId }) => networkId)));
  }

  waitingFor(): string | undefined {
    return this.dhcpPorts.waitingFor;
  }

  compile(host: Host): Contribution {
    const { addresses, keeper, settings } = this;
    addresses.freeRested(performance.now());
    const guests = this.guestsOf(host);
    const entries = new Map(guests.flatMap((it) => it.translations.map(({ provider, entry }) => [provider.ip, entry])));
    keeper.want(entries);
    const known = keeper.guests;
    addresses.keep(new Set(entries.keys()), (address) => known?.has(address) ?? true, performance.now());

    const [bridge, path] = [host.view.bridges.get(settings.bridge), this.pathOf(host)];
    const isKnown = ({ provider, entry }: Guest["translations"][number]): boolean => known?.get(provider.ip) === entry;
    const flowsOf = (way: Path, { port, localVlan, translations }: Guest): FlowSet => {
      // Until the proxy has heard of a new address, it could take that for another guest's.
      const open = translations
        .filter(({ provider: { ip } }, i) =>
          known ? known.has(ip) : this.adopted.get(holderOf(port.portId, i)) === ip,
        )
        .map(({ fixedIp, provider }) => ({ fixedIp, provider }));
      const hops = this.dhcpPorts.of(port.networkId);
      return flowSet(portOwner(port, "/metadata"), compileGuest, way, port, localVlan, open, hops);
    };
    const plugged = guests.filter(({ port }) => hasDevice(port));
    const failure = path ? keeper.failure : `the switch has not opened ${TAP} or the patch to ${settings.bridge}`;
    return {
      earlyRows: [
        ...(bridge ? tapWrites(bridge) : []),
        ...guests.flatMap((it) => recordWrites(it.vif, it.translations)),
      ],
      meters: new Map(plugged.map(({ port }) => [meterIdOf(Listener.metadata, port.ofport), METER])),
      flows: path && [
        flowSet({ name: "metadata" }, compileProxyPort, path, addresses.resting),
        ...plugged.map((guest) => flowsOf(path, guest)),
      ],
      // A guest asks as soon as it runs, and boots without its keys if nobody answers.
      unready: guests.flatMap(({ port, translations }) => (path && translations.every(isKnown) ? [] : port.portId)),
      failures: new Map(failure === undefined ? [] : [["metadata/proxy", failure]]),
    };
  }

  afterFlows(): void {
    if (this.followsPython) this.context.wake();
    this.followsPython = false;
  }

  afterPass(): void {
    this.keeper.afterPass();
  }

  onPush(push: Push): void {
    this.dhcpPorts.push(push);
  }

  invalidate(): void {
    this.dhcpPorts.invalidate();
  }

  syncing(): string | undefined {
    const isStarting = this.keeper.isBehind && this.keeper.failure === undefined;
    return this.dhcpPorts.waitingFor ?? (isStarting ? "giving the metadata proxy its guests" : undefined);
  }

  notes(): string[] {
    const { range, listenPort, nova } = this.settings;
    return [
      `The metadata proxy listens on ${gatewayOf(range)}:${listenPort}, and asks ${nova.host} on port ${nova.port}.`,
    ];
  }

  private reachesProxy({ deliveries }: TracedLeg): boolean {
    return deliveries.some(({ name }) => name === TAP);
  }

  private pathOf({ view, settings }: Host): Path | undefined {
    const { bridge, range, listenPort } = this.settings;
    const patch = physicalPatch(bridge);
    const [inner, outer] = [innerOfport(patch, view, settings), outerOfport(patch, view)];
    const tap = ofportOf(view.bridges.get(bridge), TAP);
    if (inner === undefined || outer === undefined || tap === undefined) return undefined;
    const { integration } = settings.bridges;
    return {
      integration,
      bridge,
      inner,
      outer,
      tap,
      gateway: gatewayOf(range),
      listenPort,
      marked: !this.followsPython,
    };
  }

  private guestsOf(host: Host): Guest[] {
    const wired = this.context.ports.all.flatMap(({ state }) => (state.config ? state.vif : []));
    const vifs = new Map(wired.map((vif) => [vif.portId, vif]));
    const before = this.leftOut;
    this.leftOut = new Map();
    return host.networks.flatMap(({ ports, localVlan }) =>
      ports.filter(isCompute).flatMap((port) => {
        const [vif, leftOut] = [vifs.get(port.portId), new Array<LeftOut>()];
        const translations = vif ? this.translationsOf(host, port, vif, leftOut) : [];
        logLeftOut(this.context.log, `port ${port.portId}`, before.get(port.portId), leftOut);
        if (leftOut.length > 0) this.leftOut.set(port.portId, leftOut);
        return vif && translations.length > 0 ? { port, localVlan, vif, translations } : [];
      }),
    );
  }

  private translationsOf({ resources }: Host, port: PortConfig, vif: Vif, leftOut: LeftOut[]): Guest["translations"] {
    const { deviceId, projectId = "" } = lastGood(resources.ports.get(port.portId)) ?? {};
    const leave = (what: string, reason: string): [] => (leftOut.push({ what, reason }), []);
    if (deviceId === undefined) return [];
    if (![deviceId, projectId].every(isPlainId)) return leave("metadata", "its device_id or project_id is not an id");
    const entries = entriesOf(port, deviceId, projectId, this.settings);
    if (entries.length > MOST_ADDRESSES)
      leave("metadata for some addresses", `a port is served on ${MOST_ADDRESSES} IPv4 addresses at most`);
    return entries.slice(0, MOST_ADDRESSES).flatMap(({ fixedIp, entry }, index) => {
      const ip = this.addresses.take(holderOf(port.portId, index));
      if (ip === undefined) return leave(`metadata for ${fixedIp}`, "provider_cidr has no free address");
      const recorded = parseMac(vif.row.otherConfig.provider_mac ?? "");
      const mac = index === 0 && recorded && !isGroupMac(recorded) ? recorded : macFor(ip, this.settings.baseMac);
      return { fixedIp, entry, provider: { ip, mac } };
    });
  }
}

export const metadata: Feature = {
  extension: "metadata_path",
  options: OPTIONS,
  configure: resolveMetadata,
  enabled: (settings) => settings.metadata !== undefined,
  listener: Listener.metadata,
  needs: (settings, machine) => settings.metadata && needsOf(settings.metadata, machine),
  examine,
  findLoss,
  create: (context) => new MetadataPath(context, context.settings.metadata as MetadataSettings),
};
