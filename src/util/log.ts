type PortFields = { readonly port: string; readonly interface: string };

/** @public The events that a program may follow in the JSON log, with their fields. A feature can declare more. */
export interface LogEvents {
  phase: { phase: string; reason?: string };
  "port-wired": PortFields & { localVlan: number };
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
  repaired: { what: string };
  server: { answers: boolean; reason?: string };
}

type LogEvent = { [Name in keyof LogEvents]: { readonly event: Name } & LogEvents[Name] }[keyof LogEvents];

/** The message is for a person. The event says the same to a program. */
export type Log = Record<"debug" | "info" | "warn" | "error", (message: string, event?: LogEvent) => void>;
