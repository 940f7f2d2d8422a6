#!/usr/bin/env node
import { readFileSync } from "node:fs";
import { Command, CommanderError } from "commander";
import { HotdeskError } from "../client/client.js";
import { problemOf } from "../core/problem.js";
import { addDaemonCommands } from "./daemon-commands.js";
import { printError } from "./output.js";
import { addActingCommands, addLookingCommands } from "./workload-commands.js";

const [OK, FAILED, WRONG_USAGE] = [0, 1, 2];

async function main(): Promise<number> {
  const json = process.argv.includes("--json");
  const { version } = JSON.parse(readFileSync(new URL("../../package.json", import.meta.url), "utf8"));
  const program = new Command("hotdesk")
    .description(
      "Lets model servers take turns on the same GPUs, from one ledger that is checked against the hardware.",
    )
    .version(version)
    .showHelpAfterError(json ? false : "Add --help for the usage.")
    .configureOutput({ outputError: (text, write) => json || write(text) })
    .exitOverride();
  addDaemonCommands(program);
  addLookingCommands(program);
  addActingCommands(program);
  try {
    await program.parseAsync();
    return OK;
  } catch (error) {
    if (!(error instanceof CommanderError)) {
      const { code, message, hint } = problemOf(error);
      printError(json, error instanceof HotdeskError ? error.detail : { code, message, hint });
      return FAILED;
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
