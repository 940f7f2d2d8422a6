/** Reads options as GNU getopt_long does, which Slurm uses. Commander takes neither prefixes nor `#SBATCH` lines. */

import { refuse } from "../../client/errors.js";
import { formatList } from "../../common/format.js";
import { UnitError } from "../../config/units.js";
import { didYouMean } from "../../system/nearest.js";

/** An option as `--help` shows it: `-H --hold`, `-J --job-name=`, or `--nice[=]` if its value may be left out. */
export type OptionUsage = string;

export interface Word {
  text: string;
  /** The script's line, or the variable, that it came from. Unset on the command line. */
  place?: string | undefined;
}

export interface GivenOption {
  /** The first long name of its usage, without the dashes. */
  name: string;
  value: string;
  place?: string | undefined;
}

export const usages = (text: string): OptionUsage[] => text.trim().split(/,\s+/);

const spellingsOf = (usage: OptionUsage): string[] => usage.replace(/\[?=]?$/, "").split(" ");

export const nameOf = (usage: OptionUsage): string => usage.match(/--([\w-]+)/)?.[1] ?? "";

const MAX_QUOTED = 200;
export const quoted = (text: string): string =>
  `"${text.length > MAX_QUOTED ? `${text.slice(0, MAX_QUOTED)}…` : text}"`;

export function refuseAt(place: string | undefined, cause: string, hint: string): never {
  return refuse(place ? `${place}: ${cause}` : cause, hint);
}

export function refuseOption({ name, value, place }: GivenOption, cause: string, hint: string): never {
  return refuseAt(place, `--${name}${value && `=${value.slice(0, MAX_QUOTED)}`} ${cause}`, hint);
}

/** Makes a `UnitError` into a refusal that names the option and its line. */
export function parsedValue<T>({ name, value, place }: GivenOption, parse: (text: string) => T): T {
  try {
    return parse(value);
  } catch (error) {
    if (!(error instanceof UnitError)) throw error;
    const [, cause = error.message, hint = ""] = error.message.match(/^(.*\.) ([A-Z].*)$/s) ?? [];
    return refuseAt(place, `--${name}: ${cause}`, hint);
  }
}

/** The options that were given, in order. A later one overrules an earlier one. */
export class Options {
  constructor(readonly given: GivenOption[]) {}

  last(...names: string[]): GivenOption | undefined {
    return this.given.findLast(({ name }) => names.includes(name));
  }

  has(...names: string[]): boolean {
    return this.last(...names) !== undefined;
  }

  text(name: string): string | undefined {
    return this.last(name)?.value;
  }

  read<T>(name: string, parse: (text: string) => T): T | undefined {
    const option = this.last(name);
    return option && parsedValue(option, parse);
  }

  /** The items of an option that takes a list with commas, and may be given again. */
  list(name: string): string[] | undefined {
    const values = this.given.flatMap((option) => (option.name === name ? option.value : []));
    return values.length > 0 ? values.flatMap(splitList) : undefined;
  }
}

/** A comma within brackets, as in `12_[1,3]`, does not split. */
export const splitList = (text: string): string[] => text.match(/(?:\[[^\]]*]|[^,])+/g) ?? [];

function usageOf(spelling: string, known: OptionUsage[], program: string, place?: string): OptionUsage {
  const exact = known.find((usage) => spellingsOf(usage).includes(spelling));
  const begins = (usage: OptionUsage) => spellingsOf(usage).some((one) => one.startsWith(spelling));
  const [found, ...others] = exact ? [exact] : spelling.length > 2 ? known.filter(begins) : [];
  if (found === undefined) {
    const guess = spelling.length > 2 ? didYouMean(spelling, known.flatMap(spellingsOf)) : "";
    const cause = `hotdesk's ${program} has no option ${quoted(spelling)}.${guess}`;
    refuseAt(place, cause, `\`hotdesk slurm ${program} --help\` lists those that it takes.`);
  }
  if (others.length > 0) {
    const names = formatList([found, ...others].map((usage) => `--${nameOf(usage)}`));
    refuseAt(place, `${spelling} is ambiguous: it matches ${names}.`, "Write the name in full.");
  }
  return found;
}

/** With `hasCommand`, the first word that is no option ends the options, as the rest are that command's. */
export function parseOptions(program: string, known: OptionUsage[], words: Word[], hasCommand = false) {
  const given: GivenOption[] = [];
  const operands: Word[] = [];
  const rest = words.toReversed();
  const add = (usage: OptionUsage, attached: string | undefined, place: string | undefined) => {
    const name = nameOf(usage);
    const value = attached ?? (usage.endsWith("=") ? rest.pop()?.text : "");
    if (value === undefined) refuseAt(place, `--${name} has no value.`, `Write it as --${name}=VALUE.`);
    if (value && !usage.includes("=")) refuseAt(place, `--${name} takes no value.`, "Leave out the value.");
    given.push({ name, value, place });
  };
  for (let word = rest.pop(); word && word.text !== "--"; word = rest.pop()) {
    const { text, place } = word;
    const [, long, value] = text.match(/^(--[^=]*)(?:=(.*))?$/s) ?? [];
    if (long) add(usageOf(long, known, program, place), value, place);
    else if (/^-./s.test(text)) {
      for (let at = 1; at < text.length; at++) {
        const usage = usageOf(`-${text[at]}`, known, program, place);
        const takesValue = usage.includes("=");
        add(usage, (takesValue && text.slice(at + 1)) || undefined, place);
        if (takesValue) break;
      }
    } else {
      operands.push(word);
      if (hasCommand) break;
    }
  }
  return { given, operands: [...operands, ...rest.reverse()] };
}
