// The rows of OVSDB that the agent reads. All are immutable: a row keeps its identity until it changes.

export type StringMap = Readonly<Record<string, string>>;

export interface InterfaceRow {
  readonly uuid: string;
  readonly name: string;
  readonly type: string;
  /** Absent until ovs-vswitchd has opened the device, and when it could not. */
  readonly ofport?: number;
  /** Why ovs-vswitchd could not open the device. */
  readonly error?: string;
  readonly options: StringMap;
  readonly otherConfig: StringMap;
  readonly externalIds: StringMap;
  readonly ingressPolicingRate: number;
  readonly ingressPolicingBurst: number;
}

export interface PortRow {
  readonly uuid: string;
  readonly name: string;
  readonly tag?: number;
  readonly trunks: readonly number[];
  readonly vlanMode?: string;
  readonly otherConfig: StringMap;
  readonly externalIds: StringMap;
  /** The uuid of its QoS row. */
  readonly qos?: string;
  /** More than one for a bond. */
  readonly interfaces: readonly InterfaceRow[];
}

interface ControllerRow {
  readonly uuid: string;
  readonly target: string;
}

export interface BridgeRow {
  readonly uuid: string;
  readonly name: string;
  readonly failMode?: string;
  readonly datapathType: string;
  readonly protocols: readonly string[];
  readonly mcastSnooping: boolean;
  readonly otherConfig: StringMap;
  readonly externalIds: StringMap;
  readonly controllers: readonly ControllerRow[];
  /** By name. */
  readonly ports: ReadonlyMap<string, PortRow>;
}

interface QueueRow {
  readonly uuid: string;
  readonly otherConfig: StringMap;
  readonly externalIds: StringMap;
}

export interface QosRow extends QueueRow {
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
  readonly queues: ReadonlyMap<string, QueueRow>;
}

/** Keys to set in a map column, or with `null` to remove. Other keys stay. */
export type MapEdit = Readonly<Record<string, string | null>>;

export interface BridgeEdit {
  readonly failMode?: string;
  readonly datapathType?: string;
  readonly addProtocols?: readonly string[];
  readonly mcastSnooping?: boolean;
  readonly otherConfig?: MapEdit;
  readonly externalIds?: MapEdit;
  /** Adds an out-of-band Controller row. */
  readonly addController?: { readonly target: string; readonly inactivityProbeMs: number };
}

export interface PortEdit {
  readonly tag?: number | null;
  readonly trunks?: readonly number[];
  readonly vlanMode?: string | null;
  readonly otherConfig?: MapEdit;
  readonly externalIds?: MapEdit;
}

export interface InterfaceEdit {
  readonly type?: string;
  readonly options?: MapEdit;
  readonly otherConfig?: MapEdit;
  readonly externalIds?: MapEdit;
  readonly ingressPolicingRate?: number;
  readonly ingressPolicingBurst?: number;
}

/** Holds while that Interface row exists with this ofport and these external ids (`null`: without that key). */
export interface Guard {
  readonly interface: string;
  readonly ofport?: number;
  readonly externalIds: MapEdit;
}

export interface QueueSpec {
  /** Absent for a row that is still to be made. */
  readonly uuid?: string;
  readonly otherConfig: StringMap;
  readonly externalIds: StringMap;
}

export interface QosSpec extends QueueSpec {
  readonly type: string;
  readonly queues: ReadonlyMap<number, QueueSpec>;
}

/** One write to OVSDB. Rows are named by their uuids. */
export type RowChange =
  | { readonly kind: "add-manager"; readonly target: string; readonly inactivityProbeMs: number }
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
