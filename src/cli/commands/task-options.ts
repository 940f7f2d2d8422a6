/** The flags of jobs, sessions and reservations. Values are checked here, and sent on as typed. */

import { type Command, InvalidArgumentError, Option } from "commander";
import { parseDriver, parseImage, parseMount, parseWorkdir } from "../../config/container-units.js";
import { parseStartTime } from "../../config/start-time.js";
import {
  HOST_NAME,
  parseArrayLimit,
  parseCount,
  parseCpus,
  parseDuration,
  parseLimit,
  parseShare,
  parseSize,
  parseWarningSignal,
} from "../../config/units.js";
import { ON_CONFLICT, type OnConflict } from "../../core/index.js";
import { invalidVariables } from "../../system/utf8.js";
import { checked, flagGroup, type JsonFlag, listOf, parsedBy, selectorOf } from "./options.js";

export interface TaskOptions extends JsonFlag {
  gpus?: number;
  vram?: string;
  device?: string[];
  name?: string;
  onConflict?: OnConflict;
  yes?: boolean;
  env?: Record<string, string>;
  detach?: boolean;
  engine?: string;
  image?: string;
  host?: string;
  after?: string[];
  afterAny?: string[];
  [flag: string]: unknown;
}

export function priorityOf(text: string): number {
  if (!/^[+-]?\d{1,4}$/.test(text) || Math.abs(Number(text)) > 1000)
    throw new InvalidArgumentError("Write a whole number from -1000 to 1000.");
  return Number(text);
}

function hostOf(text: string): string {
  if (!HOST_NAME.test(text)) throw new InvalidArgumentError("Name one host, or write any.");
  return text;
}

function variableOf(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [, name, written] = text.match(/^([^=\s]+)(?:=(.*))?$/s) ?? [];
  if (name === undefined)
    throw new InvalidArgumentError(
      "Write it as NAME=value, or as NAME to copy the value from your environment.",
    );
  const value = written ?? (Object.hasOwn(process.env, name) ? process.env[name] : undefined);
  if (value === undefined)
    throw new InvalidArgumentError(
      "That variable is not set in your environment. Export it, or write NAME=value.",
    );
  if (written === undefined && invalidVariables().includes(name))
    throw new InvalidArgumentError("Its value is not valid UTF-8. Convert it with iconv.");
  return { ...earlier, [name]: value };
}

export const withResize = flagGroup("Size", (command) =>
  command
    .option(
      "--gpus <n>",
      "the number of GPUs; they are whole GPUs unless you also give --vram",
      parsedBy(parseCount),
    )
    .option("--vram <size>", "the GPU memory needed on each GPU, such as 16G or 50%", checked(parseShare))
    .option("--device <selector>", "the GPUs to use, by index, UUID or name", listOf(selectorOf))
    .option(
      "--memory <size>",
      "the host memory needed; if you give it, it is also a limit",
      checked(parseSize),
    )
    .option(
      "--cpus <n>",
      "the number of CPUs needed; if you give it, it is also a limit",
      parsedBy((text) => parseCpus(text) / 100),
    ),
);

export const withSize = (command: Command): Command =>
  flagGroup("Size", (sized) =>
    sized.option("--project <name>", "the project to count the work under, for fair share and usage reports"),
  )(withResize(command));

export const withArrayLimit = (command: Command): Command =>
  command.option(
    "--array-limit <n>",
    "how many jobs of an array may run at once, or off for no limit",
    checked(parseArrayLimit),
  );

export const withNewTime = (command: Command): Command =>
  command.option("--time <duration>", "a new time limit, or off for no limit", checked(parseLimit));

export const withConflict = (command: Command, byDefault: OnConflict): Command =>
  command
    .addOption(
      new Option("--on-conflict <choice>", "what to do if the resources are in use")
        .choices(ON_CONFLICT)
        .default(byDefault),
    )
    .option(
      "-y, --yes",
      "let --on-conflict replace park or stop jobs, sessions and reservations without asking",
    );

export const withQueue = (command: Command, byDefault: OnConflict): Command =>
  withConflict(withSize(command), byDefault).option(
    "--priority <n>",
    "the queue priority, from -1000 to 1000; higher goes first (default: 0)",
    priorityOf,
  );

const withContainer = flagGroup("Container", (command) =>
  command
    .option(
      "--image <name>",
      "run in a container from this image, with the current folder mounted",
      checked(parseImage),
    )
    .option(
      "--driver <name>",
      "the container runtime, docker or podman (default: the first one available)",
      parsedBy(parseDriver),
    )
    .option(
      "--mount <source[:target][:ro]>",
      "mount another folder in the container; add :ro for read-only",
      parsedBy((text, earlier: string[] = []) => parseMount(text) && [...earlier, text]),
    )
    .option("--workdir <path>", "the working directory in the container", checked(parseWorkdir))
    .option(
      "--shm-size <size>",
      "the size of the container's /dev/shm (default: half of the machine's memory)",
      checked(parseSize),
    )
    .option("--user <user>", "the user to run as in the container (default: you)")
    .option("--entrypoint <program>", 'override the image\'s entrypoint; "" for none')
    .option(
      "--network <name>",
      "the container's network (default: host, if the runtime shares this machine's network)",
    ),
);

export const withPark = (command: Command): Command =>
  command
    .option("--park", "let hotdesk suspend the workload and move it to host memory when its GPU is needed")
    .option("--no-park", "never park the workload, even if it would be stopped instead");

export const withCommand = (command: Command): Command =>
  withPark(withContainer(withQueue(command, "wait")))
    .option("--name <name>", "a name to show in status, and to use in place of the ID")
    .option(
      "--env <name[=value]>",
      "set an environment variable; a name alone copies your value, which keeps it off the command line",
      variableOf,
    )
    .option(
      "--kill-after <duration>",
      "how long to wait between SIGTERM and SIGKILL when the workload is stopped",
      checked(parseDuration),
    )
    .passThroughOptions();

export const withAfter = (command: Command): Command =>
  command
    .option("--after <id>", "start after these jobs, or a named array, have completed successfully", idsAfter)
    .option("--after-any <id>", "start after these jobs have ended, whether or not they succeeded", idsAfter);

const withJobTerms = flagGroup("Job", (command) =>
  withAfter(command)
    .option(
      "--time <duration>",
      "stop the job after this long; a time limit also lets it backfill ahead of larger jobs",
      checked(parseLimit),
    )
    .option(
      "--signal <signal@duration>",
      "send the job this signal this long before its --time limit, such as USR1@5m",
      checked(parseWarningSignal),
    )
    .option(
      "--at <time>",
      "start no earlier than this time, such as 01:00",
      parsedBy((text) => parseStartTime(text).toISOString()),
    )
    .option(
      "--needs <model>",
      "a model that the job calls; it stays loaded while the job runs",
      (text, earlier: string[] = []) => [...earlier, text],
    )
    .option("--host <name>", "the machine in the fleet to run on, or any to let hotdesk choose", hostOf)
    .option("--retries <n>", "how many times to retry the job if it fails", parsedBy(parseCount))
    .option(
      "--allow-overlap",
      "with --host and --retries: retry even while the job's host is unreachable, so two copies may run at once",
    )
    .option(
      "--preemptible",
      "let requests, sessions and higher-priority jobs preempt the job; it is parked, or else stopped and requeued",
    ),
);

export const withJob = (command: Command): Command => withJobTerms(withCommand(command));

export const withClocks = flagGroup("Timeout", (command) =>
  command
    .option(
      "--idle <duration>",
      "end after being idle for this long (default: sessions.idle in the config)",
      checked(parseLimit),
    )
    .option(
      "--max <duration>",
      "end after this long, even if in use (default: sessions.max in the config)",
      checked(parseLimit),
    ),
);

/** Splits at commas or line breaks, so that the output of an array's `submit` can be given as it is. */
function idsAfter(text: string, earlier: string[] = []): string[] {
  const words = text.split(/[\s,]+/).filter(Boolean);
  if (words.length === 0) throw new InvalidArgumentError("Give the IDs that submit printed, or a name.");
  return [...earlier, ...words];
}

/** The API's fields are the flags' names in snake case. */
export function fieldsOf({
  json: _json,
  detach: _detach,
  env: _env,
  arrayLimit,
  ...flags
}: TaskOptions): object {
  const snakeCase = (flag: string) => flag.replaceAll(/[A-Z]/g, "_$&").toLowerCase();
  const fields = Object.fromEntries(Object.entries(flags).map(([flag, value]) => [snakeCase(flag), value]));
  return { ...fields, ...(typeof arrayLimit === "string" && { array_limit: parseArrayLimit(arrayLimit) }) };
}
