/** Shell completion. Each shell's script only hands the words so far to `__complete`. */
import { Argument, type Command } from "commander";
import { addCommand } from "../commands/options.js";

const SHELLS = ["bash", "zsh", "fish"] as const;

export function addCompletionCommands(program: Command): void {
  addCommand(program, "completion", "print a script that completes commands, flags, models and IDs", [
    "completion bash >> ~/.bashrc",
    "completion zsh >> ~/.zshrc",
    "completion fish >> ~/.config/fish/config.fish",
  ])
    .addArgument(new Argument("<shell>").choices(SHELLS))
    .action(async (shell: (typeof SHELLS)[number]) => {
      process.stdout.write((await import("./scripts.js")).SCRIPTS[shell]);
    });

  // Users' saved scripts call this, so what it takes and prints has to stay as it is.
  program
    .command("__complete [words...]", { hidden: true })
    .action(async (words: string[]) => (await import("./choices.js")).printCompletions(program, words));
}
