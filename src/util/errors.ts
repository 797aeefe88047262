/** A fault of the switch, the broker or the server, which is waited out. Any other error ends the process. */
export class Retryable extends Error {
  override readonly name: string = this.constructor.name;
}

/** Another agent is running on this host. */
export class AgentConflict extends Error {}

/** Resolves to a `Retryable` error in place of rejecting with it. Any other error still rejects. */
export function orFailure<T>(work: Promise<T>): Promise<T | Retryable> {
  return work.catch((error: unknown) => {
    if (error instanceof Retryable) return error;
    throw error;
  });
}

export function messageOf(error: unknown): string {
  // A failed connection to a name with several addresses has no message of its own.
  if (error instanceof AggregateError && error.message === "") return messageOf(error.errors[0]);
  return error instanceof Error ? error.message : String(error);
}

/** The `code` of a system error, such as ENOENT. */
export function codeOf(error: unknown): unknown {
  return error instanceof Error && "code" in error ? error.code : undefined;
}

/** Returns nothing if a system call fails. Any other error is a bug, and is thrown. */
export function unlessSystemError<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch (error) {
    if (codeOf(error) === undefined) throw error;
    return undefined;
  }
}

export function stackOf(error: unknown): string {
  return (error instanceof Error && error.stack) || String(error);
}
