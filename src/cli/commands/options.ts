import { type Command, InvalidArgumentError } from "commander";
import { Transport } from "../../client/transport.js";
import { UnitError } from "../../config/units.js";

export const daemon = (): Transport => Transport.to();

export function selectorOf(text: string): string {
  if (text === "") throw new InvalidArgumentError("Name a GPU by its index, its UUID or a part of its name.");
  return text;
}

export interface JsonFlag {
  json?: boolean;
}

/** Makes a unit's parser into an option's, whose errors are usage errors. */
export function parsedBy<T, Earlier>(
  parse: (text: string, earlier: Earlier) => T,
): (text: string, earlier: Earlier) => T {
  return (text, earlier) => {
    try {
      return parse(text, earlier);
    } catch (error) {
      throw error instanceof UnitError ? new InvalidArgumentError(error.message) : error;
    }
  };
}

/** For an option that takes a list with commas, and may be given again. */
export const listOf = <T>(parse: (text: string) => T) =>
  parsedBy((text, earlier: T[] = []) => [...earlier, ...text.split(",").map((part) => parse(part.trim()))]);

/** Each without its `hotdesk`. The help shows them, and so does the manual. */
export const EXAMPLES = new WeakMap<Command, string[]>();

export function addCommand(
  program: Command,
  usage: string,
  description: string,
  examples: string[],
): Command {
  const help = `\nExamples:\n${examples.map((example) => `  hotdesk ${example}`).join("\n")}`;
  const command = program.command(usage).description(description).addHelpText("after", help);
  EXAMPLES.set(command, examples);
  return command;
}

/** For flags that several commands share. The help lists them under `heading`, and the manual only once. */
export const flagGroup =
  (heading: string, add: (command: Command) => Command) =>
  (command: Command): Command =>
    add(command.optionsGroup(`${heading} flags:`)).optionsGroup("Options:");

export const withJson = (command: Command): Command =>
  command.option("--json", "print the result, or the error, as JSON");

/** Returns the way to add commands that take `--json`. */
export const reportingCommands =
  (program: Command) =>
  (usage: string, description: string, examples: string[]): Command =>
    withJson(addCommand(program, usage, description, examples));
