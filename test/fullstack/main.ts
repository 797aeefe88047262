// Starts the lab's broker and database, and leaves the rest to runner.py, since the tests are Python's.
import { spawn } from "node:child_process";
import { once } from "node:events";
import * as lab from "../lab/index.js";
import { CONTROLLER, LOGS, scratch } from "../lab/place.js";

const { broker, database } = lab.cloud;
const args = process.argv.slice(2);
if (!args.includes("--list") && !args.includes("--help")) await Promise.all([broker.start(), database.start()]);

const env = {
  ...process.env,
  FULLSTACK_CONTROLLER: CONTROLLER,
  FULLSTACK_DATABASE: database.url,
  FULLSTACK_HOLDFAST: JSON.stringify([...lab.HOLDFAST, "run"]),
  OS_LOG_PATH: LOGS,
  OS_ROOTWRAP_CMD: `${import.meta.dirname}/bin/as-root`,
  PATH: `${import.meta.dirname}/bin:${process.env.PATH}`,
  PYTHONDONTWRITEBYTECODE: "1",
  TMPDIR: scratch("tmp"),
};
const runner = spawn("python3", [`${import.meta.dirname}/runner.py`, ...args], { env, stdio: "inherit" });
const [code] = (await once(runner, "exit")) as [number | null];
process.exit(code ?? 1);
