/** Declares `hotdesk slurm`. Slurm's own commands do not pass through Commander: see ../main.ts. */

import type { Command } from "commander";
import { formatList } from "../../common/format.js";
import { addCommand, type JsonFlag, reportingCommands } from "../commands/options.js";
import { print, say } from "../output/print.js";
import { SLURM_COMMANDS } from "./names.js";

async function install(named: string, options: JsonFlag): Promise<void> {
  const result = (await import("./install.js")).installShims(named);
  print(options, result, ({ folder, commands }) => `Wrote ${formatList(commands)} to ${folder}.`);
  if (result.note && !options.json) say(result.note);
}

export function addSlurmCommands(program: Command): void {
  const examples = ["slurm install ~/.local/bin"];
  const add = reportingCommands(addCommand(program, "slurm", "use Slurm's commands with hotdesk", examples));
  add("install <folder>", `install ${formatList(SLURM_COMMANDS)} in a folder`, examples).action(install);
}
