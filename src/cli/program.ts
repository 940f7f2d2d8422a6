import { Command, CommanderError } from "commander";
import { refuse } from "../client/errors.js";
import { didYouMean } from "../system/nearest.js";
import { invalidArguments } from "../system/utf8.js";
import { VERSION } from "../system/version.js";
import { addAccessCommands } from "./commands/access.js";
import { addControlCommands } from "./commands/control.js";
import { addDaemonCommands } from "./commands/daemon.js";
import { addDownloadCommands } from "./commands/downloads.js";
import { addInspectCommands } from "./commands/inspect.js";
import { addKernelCommands } from "./commands/kernel.js";
import { addTaskCommands } from "./commands/tasks.js";
import { addCompletionCommands } from "./completion/commands.js";
import { OK, WRONG_USAGE } from "./exit-codes.js";
import { printable, printError } from "./output/print.js";
import { addSlurmCommands } from "./slurm/register.js";

/** Other tools' names for these commands. A guess by spelling would suggest the wrong command. */
const SYNONYMS = {
  stop: ["cancel", "kill", "rm", "release", "unload"],
  status: ["ps", "ls", "list", "queue", "top"],
  serve: ["start", "daemon"],
  pull: ["download", "get", "fetch"],
  remove: ["rm", "delete"],
};

export function makeProgram(json = false): Command {
  const program = new Command("hotdesk")
    .description(
      "Lets model servers, interactive sessions and batch jobs take turns on the same GPUs. Each of these is a workload, with an ID.",
    )
    .version(VERSION)
    .enablePositionalOptions()
    .showHelpAfterError(json ? false : "Add --help for the usage.")
    .configureOutput({ outputError: (text, write) => json || write(text) })
    .configureHelp({ subcommandTerm: (command) => command.name() })
    .exitOverride();
  addDaemonCommands(program.commandsGroup("Setting up and running the daemon:"));
  addDownloadCommands(program.commandsGroup("Getting models:"));
  addTaskCommands(program.commandsGroup("Jobs and sessions:"));
  addKernelCommands(program);
  addSlurmCommands(program);
  addInspectCommands(program.commandsGroup("Seeing what is happening:"));
  addControlCommands(program.commandsGroup("Controlling workloads:"));
  addAccessCommands(program.commandsGroup("Dashboard, tokens and notifications:"));
  addCompletionCommands(program);
  program.on("command:*", ([word = ""]: string[]) => {
    const meant = Object.entries(SYNONYMS).flatMap(([name, others]) =>
      others.includes(word) ? `"${name}"` : [],
    );
    const commands = program.createHelp().visibleCommands(program);
    const names = commands.map((command) => command.name());
    const advice = meant.length > 0 ? ` Did you mean ${meant.join(" or ")}?` : didYouMean(word, names);
    program.error(`error: unknown command '${printable(word)}'.${advice}`);
  });
  program.helpCommand("help [command]", "show a command's flags and examples");
  return program;
}

export async function runProgram(json: boolean): Promise<void> {
  const [invalid] = invalidArguments();
  if (invalid !== undefined)
    refuse(
      `The argument "${invalid.slice(0, 200)}" is not valid UTF-8, so it cannot be passed on as it is.`,
      "Convert it with iconv, or put it into a script, and run that.",
    );
  try {
    await makeProgram(json).parseAsync();
  } catch (error) {
    if (!(error instanceof CommanderError)) throw error;
    process.exitCode = error.exitCode === 0 ? OK : WRONG_USAGE;
    const message = error.message.replace(/^error: /, "");
    if (json && error.exitCode !== 0)
      printError(true, { code: "usage", message, hint: "Add --help for the usage." });
  }
}
