import type { Host, Ini } from "../lab/index.js";
import type { Fault } from "./faults.js";
import type { Route, Stage } from "./stage.js";

export type Change = () => Promise<unknown>;
/** By name. */
export type Changes = Record<string, Change>;

export interface Findings {
  summary: string;
  broken: string[];
}

/** What a feature of the agent adds to the run. */
export interface Feature {
  /** More traffic to count. */
  readonly routes?: readonly Route[];
  readonly faults?: readonly Fault[];
  /** What users can do to it now. */
  changes(): Changes;
  /** Waits until the last changes show. */
  settled(): Promise<void>;
  /** Starts measurements of its own, and returns the function that ends them. */
  measure?(): Promise<() => Findings>;
}

export interface FeatureMaker {
  readonly config?: Ini;
  /** What a deployer does on each host before its agent starts. */
  prepare?(host: Host): Promise<void>;
  build(stage: Stage): Promise<Feature>;
}
