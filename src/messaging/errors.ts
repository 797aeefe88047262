// Every retryable failure of the messaging layer. Each message is one line, and none holds a secret.
import { Retryable } from "../util/errors.js";

export abstract class MessagingError extends Retryable {}

export type BrokerErrorKind = "unreachable" | "login" | "vhost" | "tls" | "refused";

/** No broker would take us, or one refused what we asked of it. The message says what to fix. */
export class BrokerError extends MessagingError {
  constructor(
    readonly kind: BrokerErrorKind,
    message: string,
  ) {
    super(message);
  }
}

/** The server ran the call and raised an exception. */
export class RemoteError extends MessagingError {
  constructor(
    /** The Python class, such as `NoSuchMethod`. */
    readonly remoteClass: string,
    remoteMessage: string,
  ) {
    super(`${remoteClass}: ${remoteMessage}`);
  }
}

/** No usable reply came in time. The call may still have run. */
export class CallTimeout extends MessagingError {}

/** The control exchange is missing, or no queue is bound to the topic. */
export class NoServer extends MessagingError {}

/** The session is dead, and messages may have been missed. */
export class LinkLost extends MessagingError {}

/** Our configuration asks for other exchange or queue flags than those in use. */
export class FlagMismatch extends MessagingError {
  constructor(
    /** The option of `[oslo_messaging_rabbit]` to change. */
    readonly option: string,
    message: string,
  ) {
    super(message);
  }
}
