import type { MessagingSettings } from "../config/settings.js";
import type { Log } from "../log/log.js";
import { BrokerError } from "./errors.js";
import type { Session, SessionOptions } from "./types.js";

export * from "./errors.js";
export type * from "./types.js";

export const openSession: (settings: MessagingSettings, log: Log, options?: SessionOptions) => Promise<Session> = () =>
  Promise.reject(new BrokerError("unreachable", "the AMQP client is not built yet"));
