/** Completes a command line from the commands' own definitions and from the daemon. */
import type { Argument, Command, Option } from "commander";
import type { HistoryJson, HostsJson, ModelJson, StatusJson } from "../../api/answers.js";
import type { PullsJson } from "../../api/routes/pulls.js";
import { DRIVERS } from "../../core/index.js";
import { programsBeginning } from "../../system/programs.js";
import { daemon } from "../commands/options.js";
import { printable } from "../output/print.js";

type Completion = [value: string, meaning: string];

const DAEMON_TIMEOUT_MS = 2000;
const MOST_WORKLOADS = 50;

const ask = <T>(path: string): Promise<T> => daemon().get<T>(path, AbortSignal.timeout(DAEMON_TIMEOUT_MS));

async function models(): Promise<Completion[]> {
  return (await ask<{ models: ModelJson[] }>("/models")).models.map(({ name }) => [name, "model"]);
}

async function pulled(): Promise<Completion[]> {
  return (await ask<PullsJson>("/pulls")).models.map((name) => [name, "pulled model"]);
}

async function live(): Promise<Completion[]> {
  const { workloads } = await ask<StatusJson>(`/workloads?max_queued=${MOST_WORKLOADS}`);
  return workloads.map(({ id, kind, name, state }) =>
    kind === "model" ? [name, state] : [id, `${name}, ${state}`],
  );
}

async function ended(): Promise<Completion[]> {
  const { workloads } = await ask<HistoryJson>(`/history?kind=job&limit=${MOST_WORKLOADS}`);
  return workloads.map(({ id, name, reason }) => [id, `${name}, ${reason}`]);
}

async function hosts(): Promise<Completion[]> {
  const known = (await ask<HostsJson>("/hosts")).hosts.map(({ name }): Completion => [name, "host"]);
  return [["any", "any host with free resources"], ...known];
}

async function programs(start: string): Promise<Completion[]> {
  return (await programsBeginning(start)).map((name) => [name, "program"]);
}

/** Sources of values, keyed by "ARGUMENT", "FLAG" or "COMMAND ARGUMENT". */
const SOURCES: Record<string, (() => Promise<Completion[]>)[]> = {
  model: [models],
  needs: [models],
  host: [hosts],
  driver: [async () => DRIVERS.map((name) => [name, ""])],
  after: [live, ended],
  id: [models, live, ended],
  "stop id": [live],
  "extend id": [live],
  "park id": [live],
  "unpark id": [live],
  "update id": [live],
  "wait id": [live, ended],
  "rerun id": [ended],
  "revoke id": [],
  "remove id": [],
  "remove model": [pulled],
};

async function valuesOf(command: Command, slot: Argument | Option): Promise<Completion[]> {
  if (slot.argChoices) return slot.argChoices.map((value) => [value, ""]);
  const sources = SOURCES[`${command.name()} ${slot.name()}`] ?? SOURCES[slot.name()] ?? [];
  return (await Promise.all(sources.map((source) => source().catch(() => [])))).flat();
}

const flagOf = (command: Command, word: string | undefined): Option | undefined =>
  word === undefined ? undefined : command.options.find(({ long, short }) => word === long || word === short);

/** The `earlier` words follow the command's name, and `word` is being typed. */
async function choicesFor(command: Command, earlier: string[], word: string): Promise<Completion[]> {
  const help = command.createHelp();
  const [first, ...rest] = earlier;
  const inner = command.commands.find((one) => one.name() === first);
  if (inner) return choicesFor(inner, rest, word);
  if (command.commands.length > 0 && !word.startsWith("-")) {
    const isDue = first === undefined || (first === "help" && rest.length === 0);
    return isDue ? help.visibleCommands(command).map((one) => [one.name(), one.description()]) : [];
  }

  const takesValue = (nth: number) => flagOf(command, earlier[nth])?.required;
  const operands = earlier.filter((one, nth) => !one.startsWith("-") && !takesValue(nth - 1));
  const { registeredArguments: slots } = command;
  const takesCommand = slots[0]?.name() === "command";
  // From its first word on, a job's command has flags of its own.
  if (takesCommand && operands.length > 0) return [];
  if (earlier.includes("--")) return takesCommand ? programs(word) : [];
  const pending = flagOf(command, earlier.at(-1));
  if (pending?.required) return valuesOf(command, pending);
  const joined = flagOf(command, word.match(/^(--[\w-]+)=/)?.[1]);
  if (joined)
    return (await valuesOf(command, joined)).map(([value, meaning]) => [`${joined.long}=${value}`, meaning]);
  if (word.startsWith("-"))
    return help.visibleOptions(command).map((flag) => [`${flag.long}`, flag.description]);
  if (takesCommand) return programs(word);
  const slot = slots[operands.length] ?? slots.find(({ variadic }) => variadic);
  return slot ? valuesOf(command, slot) : [];
}

/** Prints a value, a tab and a meaning on each line. The last of `words` is being typed. */
export async function printCompletions(program: Command, words: string[]): Promise<void> {
  const word = words.at(-1) ?? "";
  const choices = new Map(await choicesFor(program, words.slice(0, -1), word));
  for (const [value, meaning] of choices)
    if (value.startsWith(word)) process.stdout.write(printable(`${value}\t${meaning}\n`));
}
