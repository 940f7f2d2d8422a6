#!/usr/bin/env node
import { Command, CommanderError } from "commander";
import { HotdeskError } from "../client/transport.js";
import { problemOf } from "../core/problem.js";
import { VERSION } from "../system/version.js";
import { addAccessCommands } from "./access-commands.js";
import { addActingCommands } from "./acting-commands.js";
import { addDaemonCommands } from "./daemon-commands.js";
import { FAILED, OK, WRONG_USAGE } from "./exit-codes.js";
import { addLookingCommands } from "./looking-commands.js";
import { printError } from "./output.js";
import { addTaskCommands } from "./task-commands.js";

/** A command may set `process.exitCode`, for its success or for its failure. */
async function main(): Promise<number> {
  const ownArgs = process.argv.includes("--")
    ? process.argv.slice(0, process.argv.indexOf("--"))
    : process.argv;
  const json = ownArgs.includes("--json");
  const program = new Command("hotdesk")
    .description(
      "Lets model servers, sessions and jobs take turns on the same GPUs, from one ledger that is checked against the hardware.",
    )
    .version(VERSION)
    .enablePositionalOptions()
    .showHelpAfterError(json ? false : "Add --help for the usage.")
    .configureOutput({ outputError: (text, write) => json || write(text) })
    .exitOverride();
  addDaemonCommands(program);
  addTaskCommands(program);
  addLookingCommands(program);
  addActingCommands(program);
  addAccessCommands(program);
  try {
    await program.parseAsync();
    return Number(process.exitCode ?? OK);
  } catch (error) {
    if (!(error instanceof CommanderError)) {
      const { code, message, hint } = problemOf(error);
      printError(json, error instanceof HotdeskError ? error.detail : { code, message, hint });
      return Number(process.exitCode ?? FAILED);
    }
    if (error.exitCode === 0) return OK;
    if (json)
      printError(true, {
        code: "usage",
        message: error.message.replace(/^error: /, ""),
        hint: "Add --help for the usage.",
      });
    return WRONG_USAGE;
  }
}

// A reader that has had enough (`| head`) is no error, and a closed terminal must not end the daemon.
process.stdout.on("error", () => process.exit(OK));
process.stderr.on("error", () => undefined);

const exitCode = await main();
process.stdout.write("", () => process.stderr.write("", () => process.exit(exitCode)));
