import type { Command } from "commander";
import { NEVER_RAN } from "../exit-codes.js";
import { addCommand, daemon } from "./options.js";

export function addExecCommand(program: Command): void {
  addCommand(
    program,
    "exec <id> [command...]",
    "open a shell, or run a command, inside one of your running jobs or sessions",
    ["exec 15", "exec 15 -- nvidia-smi"],
  )
    .passThroughOptions()
    .action(async (id: string, words: string[]) => {
      process.exitCode = NEVER_RAN;
      const { execIn } = await import("../foreground/exec.js");
      process.exitCode = await execIn(daemon(), id, words[0] === "--" ? words.slice(1) : words);
    });
}
