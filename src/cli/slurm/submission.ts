/** Turns Slurm's options into the fields of a submission. */

import { hostname } from "node:os";
import { resolve } from "node:path";
import type { ModelsJson, StatusJson } from "../../api/answers.js";
import type { Transport } from "../../client/transport.js";
import { formatDuration } from "../../common/format.js";
import { parseArray, parseLimit, parseWarningSignal, UnitError } from "../../config/units.js";
import { dependencyFields } from "./dependency.js";
import { exportedFrom, parseExport } from "./export.js";
import { asEnvironment, type JobFields, type Variables, withoutUnset } from "./fields.js";
import { type Options, quoted } from "./getopt.js";
import type { Notes } from "./job-options.js";
import { adjustedName, PARTITION } from "./jobs.js";
import { sizeOf } from "./size.js";
import { parseMoment, parseTimeLimit, priorityOfNice } from "./units.js";

const MAX_NAME = 190;
/** The most that the daemon takes for one of Slurm's variables. */
const MAX_VALUE = 4096;

export interface SlurmRequest {
  options: Options;
  /** What hotdesk's own flags and the submitter's context have set. The flags win over `options`. */
  flags: JobFields;
  /** The variables of `--env`, which win over `--export`. */
  addedEnv?: object | undefined;
  defaultName: string;
  notes: Notes;
}

async function nameFor(to: Transport, { options, defaultName, notes }: SlurmRequest): Promise<string> {
  const asked = [...(options.text("job-name") || defaultName).replaceAll(/\p{Cc}/gu, " ")];
  const name = asked.slice(0, asked.join("").length > MAX_NAME ? MAX_NAME / 2 : MAX_NAME).join("");
  const isModel = async () =>
    (await to.get<ModelsJson>("/models")).models.some((model) =>
      [model.name, ...model.aliases].includes(name),
    );
  const meaning = /^\d+$/.test(name) ? "an ID" : (await isModel()) && "the model";
  if (meaning) notes.add(`It is named ${adjustedName(name)}, as ${name} would be mistaken for ${meaning}.`);
  return meaning ? adjustedName(name) : name;
}

/** `[B:]SIGNAL[@SECONDS]`. `R:` is about reservations, and changes nothing here. */
function parseSignal(text: string) {
  const [, targets = "", name = "", seconds = 60] =
    text.match(/^(?:([BR]{1,2}):)?(\w+)(?:@(\d{1,5}))?$/i) ?? [];
  if (name === "")
    throw new UnitError(`${quoted(text)} is not a signal. Write it like USR1@90 or B:USR1@90.`);
  const beforeMs = parseWarningSignal(`${name}@${Math.max(1, Number(seconds))}`).beforeMs;
  return { name, beforeMs, to: /b/i.test(targets) ? ("command" as const) : ("handlers" as const) };
}

async function defaultLimitMs(to: Transport): Promise<number> {
  const status = await to.get<StatusJson>("/status?max_queued=0");
  return (status.default_time_limit_seconds ?? Infinity) * 1000;
}

async function signalFields(
  to: Transport,
  { options, notes }: SlurmRequest,
  time: string | undefined,
): Promise<JobFields> {
  const signal = options.read("signal", parseSignal);
  if (!signal) return {};
  const limitMs = time === undefined ? await defaultLimitMs(to) : parseLimit(time);
  if (limitMs === Infinity) {
    notes.add("--signal is ignored, as there is no --time.");
    return {};
  }
  // Half of the time is left for the program to start, and to set its handler.
  const beforeMs = signal.beforeMs < limitMs ? signal.beforeMs : Math.ceil(limitMs / 2);
  if (beforeMs !== signal.beforeMs)
    notes.add(`--signal is sent ${formatDuration(beforeMs)} before the end, as the time limit is so short.`);
  return { signal: `${signal.name}@${beforeMs / 1000}s`, signal_to: signal.to };
}

export function parseOpenMode(text: string): boolean {
  const [mode] = ["append", "truncate"].filter((one) => text !== "" && one.startsWith(text.toLowerCase()));
  if (!mode) throw new UnitError(`${quoted(text)} is not a mode. Write append or truncate.`);
  return mode === "append";
}

export const outputFileOf = (options: Options, name: "output" | "error" | "input"): string | undefined =>
  options.text(name)?.replace(/^none$/i, "/dev/null") || undefined;

/** Slurm also takes brackets, as in `[1-9]%2`, and a comma at the end. */
function checkedArray(text: string): string {
  const plain = text.replaceAll(/[[\]]/g, "").replace(/,(?=%|$)/, "");
  return parseArray(plain) && plain;
}

/** The jobs of a sweep are numbered from 1. */
function arrayVariables(array: string | undefined, params: JobFields["params"]): Variables {
  const named = (count: number, least: number, most: number, step: number) => ({
    SLURM_ARRAY_TASK_COUNT: count,
    SLURM_ARRAY_TASK_MIN: least,
    SLURM_ARRAY_TASK_MAX: most,
    SLURM_ARRAY_TASK_STEP: step,
  });
  const combinations = Object.values(params ?? {}).reduce((product, { length }) => product * length, 1);
  if (array === undefined) return params ? named(combinations, 1, combinations, 1) : {};
  const indices = parseArray(array).indices.sort((a, b) => a - b);
  const [first = 0, second = first + 1] = indices;
  const isEven = indices.every((index, nth) => index === first + nth * (second - first));
  return named(indices.length, first, indices.at(-1) ?? first, isEven ? second - first : 1);
}

function environmentFields({ options, flags: { env, add_env }, addedEnv }: SlurmRequest): JobFields {
  const exported = options.read("export", parseExport);
  if (!exported) return {};
  // A job on another machine gets that machine's environment, and only what is named is added.
  if (!env) return { add_env: { ...exported.named, ...add_env } };
  return { env: { ...exportedFrom(env, exported), ...addedEnv } };
}

export async function fieldsFor(to: Transport, request: SlurmRequest): Promise<JobFields> {
  const { options, notes } = request;
  const flags = withoutUnset(request.flags);
  const size = await sizeOf(to, options, flags, notes);
  const seconds = options.read("time", parseTimeLimit) ?? Infinity;
  const time = flags.time ?? (seconds < Infinity ? `${seconds}s` : undefined);
  const name = flags.name ?? (await nameFor(to, request));
  const dependency = options.last("dependency");
  const isDependent = dependency && !flags.after && !flags.after_any && !flags.after_failure;
  const array = flags.params ? flags.array : (flags.array ?? options.read("array", checkedArray));
  const isArray = array !== undefined || flags.params !== undefined;
  const append = options.read("open-mode", parseOpenMode);
  const project = flags.project ?? (options.text("account") || undefined);
  const folder = options.text("chdir");

  const variables: Variables = {
    ...size.variables,
    ...arrayVariables(array, flags.params),
    SLURM_SUBMIT_DIR: process.cwd(),
    SLURM_SUBMIT_HOST: hostname(),
    SLURM_JOB_PARTITION: options.text("partition")?.split(",")[0] || PARTITION,
    SLURM_JOB_ACCOUNT: project,
    SLURM_JOB_DEPENDENCY: isDependent && dependency.value.length <= MAX_VALUE ? dependency.value : undefined,
    SLURM_OPEN_MODE: append ? "a" : undefined,
  };
  return withoutUnset({
    ...size.fields,
    ...(isDependent && (await dependencyFields(to, dependency, { name, isArray }))),
    ...(flags.signal === undefined && (await signalFields(to, request, time))),
    name,
    project,
    time,
    array,
    priority: options.read("nice", priorityOfNice),
    at: options.read("begin", (text) => parseMoment(text, "next").toISOString()),
    hold: options.has("hold") || undefined,
    requeue: options.last("requeue", "no-requeue")?.name === "requeue" || undefined,
    output: outputFileOf(options, "output"),
    error: outputFileOf(options, "error"),
    append,
    ...flags,
    ...(folder && { cwd: resolve(folder) }),
    ...environmentFields(request),
    slurm: { variables: asEnvironment(variables) },
  });
}
