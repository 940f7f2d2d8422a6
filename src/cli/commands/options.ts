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

/** A parser that checks an option's value, and keeps it as typed. */
export const checked = (parse: (text: string) => unknown) =>
  parsedBy((text) => {
    parse(text);
    return text;
  });

/** A parser for an option that takes a list with commas, and may be given again. */
export const listOf = <T>(parse: (text: string) => T) =>
  parsedBy((text, earlier: T[] = []) => [...earlier, ...text.split(",").map((part) => parse(part.trim()))]);

/** Each command's examples, without the leading `hotdesk`, for the help and the manual. */
export const EXAMPLES = new WeakMap<Command, string[]>();

export function addCommand(parent: Command, usage: string, description: string, examples: string[]): Command {
  const help = `\nExamples:\n${examples.map((example) => `  hotdesk ${example}`).join("\n")}`;
  const command = parent.command(usage).description(description).addHelpText("after", help);
  EXAMPLES.set(command, examples);
  return command;
}

/** Flags that several commands share. The help lists them under `heading`, and the manual only once. */
export const flagGroup =
  (heading: string, add: (command: Command) => Command) =>
  (command: Command): Command =>
    add(command.optionsGroup(`${heading} flags:`)).optionsGroup("Options:");

/** Returns a function that adds commands that take `--json`. */
export const reportingCommands =
  (parent: Command) => (usage: string, description: string, examples: string[]) =>
    addCommand(parent, usage, description, examples).option(
      "--json",
      "print the result or the error as JSON",
    );
