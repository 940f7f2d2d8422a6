// The manual's list of commands, from their definitions.
import { EXAMPLES } from "../../src/cli/commands/options.js";
import { makeProgram } from "../../src/cli/program.js";
import { anchorOf, table } from "./manual.js";

/** Those that do something, in the order of the help. */
export const leavesOf = (command) =>
  command.commands.length > 0
    ? command.commands.filter((one) => EXAMPLES.has(one)).flatMap(leavesOf)
    : [command];

const pathOf = (command) => (command.parent ? `${pathOf(command.parent)} ${command.name()}`.trim() : "");
const groupOf = ({ helpGroupHeading = "" }) => helpGroupHeading.match(/^(.* flags):$/)?.[1];

function flagTable(help, flags) {
  const meaningOf = (flag) => help.optionDescription(flag).replaceAll(/"([\w-]+)"/g, "`$1`");
  return table(
    ["flag", "meaning"],
    flags.map((flag) => [`\`${flag.flags}\``, `${flag.mandatory ? "required: " : ""}${meaningOf(flag)}`]),
  );
}

function sectionOf(command) {
  const help = command.createHelp();
  const own = command.options.filter((flag) => !groupOf(flag) && flag.long !== "--json");
  const groups = [...new Set(command.options.flatMap((flag) => groupOf(flag) ?? []))];
  const links = groups.map((group) => `[${group.toLowerCase()}](#${anchorOf(group)})`);
  const usage = `${pathOf(command)}${command.usage().replace("[options]", "")}`;
  return [
    `### ${pathOf(command)}`,
    `\`hotdesk ${usage}\`: ${command.description()}.${groups.length > 0 ? ` It also takes the ${new Intl.ListFormat("en-GB").format(links)}.` : ""}`,
    own.length > 0 ? flagTable(help, own) : [],
  ].flat();
}

export function commandReference() {
  const program = makeProgram();
  const groups = new Map();
  for (const flag of leavesOf(program).flatMap(({ options }) => options.filter(groupOf)))
    groups.set(groupOf(flag), { ...groups.get(groupOf(flag)), [flag.long]: flag });
  return [
    ...leavesOf(program).flatMap(sectionOf),
    ...[...groups].flatMap(([group, flags]) => [
      `### ${group}`,
      flagTable(program.createHelp(), Object.values(flags)),
    ]),
  ].join("\n\n");
}
