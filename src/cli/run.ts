import { createAgent } from "../agent/create.js";
import { Mistake, Rival } from "../agent/preflight.js";
import { describeProblem, loadConfig, type Sources } from "../config/load.js";
import { createLog } from "../log/create.js";

/** Returns the exit code. */
export async function run(sources: Sources): Promise<number> {
  const config = loadConfig(sources);
  if (config.settings === undefined) {
    for (const problem of config.problems) console.error(`${problem.severity}: ${describeProblem(problem)}`);
    return 2;
  }
  const log = createLog(config.settings.log);
  for (const problem of config.problems) log.warn(describeProblem(problem));
  const agent = createAgent(config.settings, log);
  for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => agent.stop());
  try {
    await agent.run();
    log.info("Stopped. The flows stay in place");
    return 0;
  } catch (error) {
    if (error instanceof Rival) log.error(error.message);
    else if (error instanceof Mistake)
      log.error(describeProblem(config.problemAt(error.option, error.message, error.mend)));
    else throw error;
    return error instanceof Rival ? 1 : 2;
  } finally {
    log.close();
  }
}
