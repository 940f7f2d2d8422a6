/** Shell completion. Each shell's script only hands the words so far to `__complete`. */
import { Argument, type Command } from "commander";
import { addCommand } from "../commands/options.js";

/** With no choice to offer, each script falls back to files. A name is only ever quoted, and never evaluated. */
const SCRIPTS = {
  bash: `_hotdesk() {
  local words=() nth choice
  # bash splits at each : and =, which are part of IDs and flags. $2 is the piece that it replaces.
  local rest=\${COMP_LINE:0:COMP_POINT}
  for ((nth = 0; nth <= COMP_CWORD; nth++)); do
    local word=\${COMP_WORDS[nth]}
    [[ $nth == 0 || $rest == [[:space:]]* ]] && words+=("")
    rest=\${rest#"\${rest%%[![:space:]]*}"}
    ((nth == COMP_CWORD)) && word=$rest
    rest=\${rest#"$word"}
    words[\${#words[@]} - 1]+=\${word//\\\\/}
  done
  local last=\${words[\${#words[@]} - 1]} piece=\${2//\\\\/}
  COMPREPLY=()
  while IFS=$'\\t' read -r choice _; do
    printf -v choice %q "\${choice:\${#last} - \${#piece}}"
    COMPREPLY+=("$choice")
  done < <(command hotdesk __complete -- "\${words[@]:1}" 2>/dev/null)
}
complete -o default -F _hotdesk hotdesk
`,
  zsh: `#compdef hotdesk
_hotdesk() {
  local line choices=()
  for line in \${(f)"$(command hotdesk __complete -- "\${(@Q)words[2,CURRENT]}" 2>/dev/null)"}; do
    line=\${\${line//\\\\/\\\\\\\\}//:/\\\\:}
    choices+=("\${line/$'\\t'/:}")
  done
  if (( $#choices )); then _describe hotdesk choices; else _files; fi
}
(( $+functions[compdef] )) || { autoload -U compinit; compinit -i; }
if [[ $funcstack[1] == _hotdesk ]]; then _hotdesk; else compdef _hotdesk hotdesk; fi
`,
  fish: `function __hotdesk_choices
  set -l words (commandline --current-process --tokenize --cut-at-cursor)
  set -l last (commandline --current-token --cut-at-cursor | string unescape)
  set -g __hotdesk_found (command hotdesk __complete -- $words[2..-1] "$last" 2>/dev/null)
  set -q __hotdesk_found[1]
end
complete --command hotdesk --condition __hotdesk_choices --no-files --arguments '$__hotdesk_found'
`,
};

export function addCompletionCommands(program: Command): void {
  addCommand(
    program,
    "completion",
    "print a shell script for tab completion of commands, flags, models and IDs",
    [
      "completion bash >> ~/.bashrc",
      "completion zsh >> ~/.zshrc",
      "completion fish >> ~/.config/fish/config.fish",
    ],
  )
    .addArgument(new Argument("<shell>").choices(Object.keys(SCRIPTS)))
    .action((shell: keyof typeof SCRIPTS) => void process.stdout.write(SCRIPTS[shell]));

  // Users' saved scripts call `__complete`, so its arguments and output must not change.
  program
    .command("__complete [words...]", { hidden: true })
    .action(async (words: string[]) => (await import("./choices.js")).printCompletions(program, words));
}
