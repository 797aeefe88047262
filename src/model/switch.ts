// The rows of OVSDB that the agent reads. All are immutable: a row keeps its identity until it changes.

export type StringMap = Readonly<Record<string, string>>;

/** What the rows of most tables have. A Queue row has no more. */
interface Row {
  readonly uuid: string;
  readonly otherConfig: StringMap;
  readonly externalIds: StringMap;
}

export interface InterfaceRow extends Row {
  readonly name: string;
  readonly type: string;
  /** Absent until ovs-vswitchd has opened the device, and when it could not. */
  readonly ofport?: number;
  /** Why ovs-vswitchd could not open the device. */
  readonly error?: string;
  /** `up` or `down`, once ovs-vswitchd has looked. */
  readonly linkState?: string;
  readonly options: StringMap;
  readonly ingressPolicingRate: number;
  readonly ingressPolicingBurst: number;
}

export interface PortRow extends Row {
  readonly name: string;
  readonly tag?: number;
  readonly trunks: readonly number[];
  readonly vlanMode?: string;
  /** The uuid of its QoS row. */
  readonly qos?: string;
  /** More than one for a bond. */
  readonly interfaces: readonly InterfaceRow[];
}

export interface ControllerRow extends Omit<Row, "otherConfig"> {
  readonly target: string;
  readonly type?: string;
}

export interface BridgeRow extends Row {
  readonly name: string;
  readonly failMode?: string;
  readonly datapathType: string;
  readonly protocols: readonly string[];
  readonly mcastSnooping: boolean;
  readonly controllers: readonly ControllerRow[];
  /** By name. */
  readonly ports: ReadonlyMap<string, PortRow>;
}

export interface QosRow extends Row {
  readonly type: string;
  /** The uuid of each queue's row, by queue number. */
  readonly queues: ReadonlyMap<number, string>;
}

export interface SwitchView {
  readonly version?: string;
  readonly datapathTypes: readonly string[];
  readonly ifaceTypes: readonly string[];
  readonly otherConfig: StringMap;
  /** The targets of the Manager rows. */
  readonly managers: readonly string[];
  /** By name. */
  readonly bridges: ReadonlyMap<string, BridgeRow>;
  /** By uuid. */
  readonly qos: ReadonlyMap<string, QosRow>;
  readonly queues: ReadonlyMap<string, Row>;
}

/** Finds a port by its uuid or its name, or by those of one of its interfaces. All bridges share one space of names. */
export function findPortRow(
  bridges: SwitchView["bridges"],
  key: string,
): { bridge: BridgeRow; port: PortRow } | undefined {
  const fits = ({ uuid, name }: PortRow | InterfaceRow): boolean => uuid === key || name === key;
  for (const bridge of bridges.values())
    for (const port of bridge.ports.values()) if (fits(port) || port.interfaces.some(fits)) return { bridge, port };
  return undefined;
}

/** Keys to set in a map column, or with `null` to remove. Other keys stay. */
export type MapEdit = Readonly<Record<string, string | null>>;

/** The part of an edit that would change the column, if any would. What is right is never written. */
export function differing(column: StringMap, edit: MapEdit): MapEdit | undefined {
  let changes: Record<string, string | null> | undefined;
  for (const key in edit) {
    const value = edit[key] ?? null;
    if ((column[key] ?? null) !== value) (changes ??= {})[key] = value;
  }
  return changes;
}

interface RowEdit {
  readonly otherConfig?: MapEdit;
  readonly externalIds?: MapEdit;
}

export interface BridgeEdit extends RowEdit {
  readonly failMode?: string;
  readonly datapathType?: string;
  readonly addProtocols?: readonly string[];
  readonly mcastSnooping?: boolean;
  /** Adds an out-of-band Controller row. */
  readonly addController?: { readonly target: string; readonly inactivityProbeMs: number };
}

interface ControllerEdit extends RowEdit {
  readonly type: string | null;
}

export interface PortEdit extends RowEdit {
  readonly tag?: number | null;
  readonly trunks?: readonly number[];
  readonly vlanMode?: string | null;
}

export interface InterfaceEdit extends RowEdit {
  readonly type?: string;
  readonly options?: MapEdit;
  readonly ingressPolicingRate?: number;
  readonly ingressPolicingBurst?: number;
  /** Written, and never read back. */
  readonly mtuRequest?: number;
}

/** Holds while that Interface row exists with this ofport and these external ids (`null`: without that key). */
export interface Guard {
  readonly interface: string;
  readonly ofport?: number;
  readonly externalIds: MapEdit;
}

export interface QueueSpec extends Omit<Row, "uuid"> {
  /** Absent for a row that is still to be made. */
  readonly uuid?: string;
}

export interface QosSpec extends QueueSpec {
  readonly type: string;
  readonly queues: ReadonlyMap<number, QueueSpec>;
}

/** One write to OVSDB. Rows are named by their uuids. */
export type RowChange =
  | { readonly kind: "add-manager"; readonly target: string; readonly inactivityProbeMs: number }
  | {
      readonly kind: "edit-controller";
      readonly bridge: string;
      readonly controller: string;
      readonly edit: ControllerEdit;
    }
  | { readonly kind: "add-bridge"; readonly name: string; readonly edit: BridgeEdit }
  | { readonly kind: "edit-bridge"; readonly bridge: string; readonly edit: BridgeEdit }
  /** It fails unless the bridge still has just these ports. */
  | { readonly kind: "delete-bridge"; readonly bridge: string; readonly ports: readonly string[] }
  | {
      readonly kind: "add-port";
      readonly bridge: string;
      readonly name: string;
      readonly portEdit?: PortEdit;
      readonly interfaceEdit: InterfaceEdit;
    }
  | { readonly kind: "edit-port"; readonly port: string; readonly edit: PortEdit; readonly guard?: Guard }
  | {
      readonly kind: "edit-interface";
      readonly interface: string;
      readonly edit: InterfaceEdit;
      readonly guard?: Guard;
    }
  | { readonly kind: "delete-port"; readonly bridge: string; readonly port: string }
  | { readonly kind: "put-qos"; readonly spec: QosSpec; readonly ports: readonly string[] }
  | { readonly kind: "clear-qos"; readonly port: string }
  | { readonly kind: "delete-qos"; readonly qos: string }
  | { readonly kind: "delete-queue"; readonly queue: string };

/** Or a write to the root row, which belongs to no owner. */
export type SwitchChange = RowChange | { readonly kind: "edit-switch"; readonly otherConfig: MapEdit };
