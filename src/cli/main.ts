#!/usr/bin/env node
import { Command } from "commander";
import { addConfigOptions, sourcesOf } from "./options.js";

const program = new Command("holdfast").description("An Open vSwitch L2 agent for OpenStack Neutron");
addConfigOptions(program.command("run").description("run the agent")).action(async (_: unknown, command: Command) => {
  const { run } = await import("./run.js");
  process.exit(await run(sourcesOf(command)));
});
await program.parseAsync();
