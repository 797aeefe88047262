/** Where holdfast keeps its sockets. Commands that only talk to the agent load no more of the configuration. */
export function runtimeDirectoryOf(env: Readonly<Record<string, string | undefined>>): string {
  return env.RUNTIME_DIRECTORY?.split(":")[0] || "/run/holdfast";
}
