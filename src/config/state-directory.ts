/** Where holdfast keeps what should outlive a run. Any file in it may be lost. */
export function stateDirectoryOf(env: Readonly<Record<string, string | undefined>>): string {
  return env.STATE_DIRECTORY?.split(":")[0] || "/var/lib/holdfast";
}
