type PortFields = { readonly port: string; readonly interface: string };
type RuleFields = { readonly group: string; readonly rule: string; readonly text: string };
type TroubleFields = { readonly kind: string; readonly subject: string; readonly reason: string };

/** @public The events that a program may follow in the JSON log, with their fields. A feature can declare more. */
export interface LogEvents {
  phase: { phase: string; reason?: string };
  "port-wired": PortFields & { localVlan: number; addresses: readonly string[]; groups: readonly string[] };
  /** `groups` are those that it had before, and those that it has now. */
  "port-changed": PortFields & { changes: readonly string[]; groups: readonly string[] };
  "port-link": PortFields & { up: boolean };
  "rule-added": RuleFields;
  "rule-removed": RuleFields;
  trouble: TroubleFields;
  "trouble-over": TroubleFields;
  started: { version: string };
  stopped: { signal: string };
  "port-blocked": PortFields & { reason: string };
  "port-unplugged": PortFields;
  "port-reported": { port: string; status: "up" | "down" };
  "report-failed": { port: string; status: "up" | "down" };
  "flows-replaced": { bridge: string; cookie: string; flows: number; staleFlows: number };
  "foreign-flows": { bridge: string; flows: number };
  "bridge-lost": { bridge: string; reason: string };
  "left-out": { object: string; what: string; reason: string };
  "switched-off": { option: string };
  "task-failed": { task: string; reason: string };
  quarantined: { owner: string; reason: string };
  "saved-state": { action: "restored" | "ignored" | "not-saved"; reason: string };
  repaired: { what: string };
  server: { answers: boolean; reason?: string };
}

export type LogEvent = { [Name in keyof LogEvents]: { readonly event: Name } & LogEvents[Name] }[keyof LogEvents];

/** The message is for a person. The event says the same to a program. */
export type Log = Record<"debug" | "info" | "warn" | "error", (message: string, event?: LogEvent) => void>;
