/** The control API's requests. Sizes and durations are written as in the config: `16G`, `1h30m`. */

import { z } from "zod";
import { CHECK_RESULTS, MAX_CHECK_MESSAGE, REHEARSAL_CHECKS } from "../common/rehearsal.js";
import { MAX_SCRIPT_BYTES } from "../common/slurm.js";
import { parseImage, parseMount, parseWorkdir } from "../config/container-units.js";
import {
  HOST_NAME,
  JOB_ID,
  MAX_ARRAY,
  parseArray,
  parseCpus,
  parseDuration,
  parseLimit,
  parseShare,
  parseSize,
  parseWarningSignal,
} from "../config/units.js";
import { DRIVERS, END_REASONS, KINDS, ON_CONFLICT, SIGNAL_TARGETS } from "../core/index.js";
import { SCOPES } from "../users/actor.js";
import {
  hasFewFolders,
  label,
  list,
  MAX_PATH,
  MAX_WORD,
  mapping,
  parsed,
  TOO_MANY_FOLDERS,
  text,
  word,
} from "./fields.js";

/** No kernel has a larger pid. */
const MAX_PID = 2 ** 22;
const MAX_REHEARSAL_MIB = 2 ** 20;
const MAX_NAMES = 200;

const MAX_ID = 100;
export const id = text(MAX_ID).regex(JOB_ID, "It has to be a job's ID");
/** A name has up to 200 characters, and a job of an array its index too. */
const MAX_ID_OR_NAME = 256;
export const idOrName = text(MAX_ID_OR_NAME);
export const pid = z.int().positive().max(MAX_PID);
export const priority = z.int().min(-1000).max(1000);
const selectors = list(text(200).min(1), 64)
  // The selectors are stored with each job of an array. 64 UUIDs have 2,560 characters.
  .refine((all) => all.join("").length <= 3000, "They can have at most 3000 characters together")
  .default([]);
export const commandLine = (least = 0) =>
  list(word(MAX_WORD), 100_000, least).refine(
    ([program = ""]) => program.length <= MAX_PATH,
    `Its program can have at most ${MAX_PATH} characters`,
  );
export const toggle = z.boolean().default(false);
export const limit = parsed(parseLimit).optional();
const queryCount = z.coerce.number().int().min(0);
export const queryFlag = text(10).pipe(z.stringbool()).default(false);
export const idList = (most: number, least = 0) =>
  list(id, most, least, (one) => typeof one === "string" && one.length <= MAX_ID && JOB_ID.test(one));
export const after = idList(10_000);
const moment = z.iso.datetime({ offset: true }).max(100).transform(Date.parse).optional();
export const arrayLimit = z
  .int()
  .min(1)
  .max(1e9)
  .nullable()
  .optional()
  .describe("The most jobs of the array that may run at once.");
const outputFile = word(MAX_PATH)
  .refine((path) => /[^/]$/.test(path), "It has to name a file")
  .optional();
const consent = {
  yes: toggle.describe("Allows `replace` to end any jobs, sessions and reservations that are in the way."),
  may_end: list(text(100), 1000)
    .optional()
    .describe(
      "Allows `replace` to end only the workloads with these IDs, taken from a conflict's `holders`. It overrides `yes`.",
    ),
  may_park: list(text(100), 1000)
    .optional()
    .describe(
      "Allows `replace` to park, but not end, the workloads with these IDs, taken from a conflict's `would_park`.",
    ),
};
const now = toggle.describe("If true, hotdesk does not wait for requests in flight to finish.");

export const size = {
  gpus: z
    .int()
    .min(0)
    .max(64)
    .optional()
    .describe("The number of GPUs. Without `vram`, the workload gets whole GPUs."),
  vram: parsed(parseShare).optional().describe("VRAM on each GPU, such as `16G` or `50%`."),
  device: selectors,
  memory: parsed(parseSize).optional(),
  cpus: z
    .number()
    .min(0)
    .max(1e5)
    .transform((cpus) => parseCpus(cpus.toFixed(6)))
    .optional(),
};

const common = {
  ...size,
  name: label.optional(),
  project: label.optional(),
  priority: priority.default(0),
  on_conflict: z
    .enum(ON_CONFLICT)
    .optional()
    .describe(
      "What to do if the resources are taken. The default is `fail` for a reservation, and otherwise `wait`.",
    ),
  ...consent,
  idempotency_key: label
    .optional()
    .describe("A repeated submission with the same key gets the response to the first submission."),
};

const container = {
  image: parsed(parseImage, 500).optional(),
  driver: z
    .enum(DRIVERS)
    .optional()
    .describe(
      "How to run the workload. With an image, the default is the first available container runtime.",
    ),
  mount: list(word(2 * MAX_PATH).pipe(parsed(parseMount, 2 * MAX_PATH)), 64)
    .default([])
    .describe("Paths to mount in the container, each as `SOURCE[:TARGET][:ro]`."),
  workdir: word(MAX_PATH)
    .pipe(parsed(parseWorkdir, MAX_PATH))
    .optional()
    .describe("The working directory in the container. The default is `cwd`, mounted at the same path."),
  shm_size: parsed(parseSize).optional(),
  user: label.optional(),
  entrypoint: word(MAX_PATH).optional(),
  network: label.optional(),
  tty: toggle.describe("With `client_pid`, gives the container a terminal."),
};

const variables = mapping(word(1000).regex(/^[^=]+$/), word(MAX_WORD), 10_000).refine(
  ({ PATH }) => hasFewFolders(PATH),
  TOO_MANY_FOLDERS,
);

export const folder = word(MAX_PATH).startsWith("/", "It has to be an absolute path");

const command = {
  ...container,
  cwd: folder
    .optional()
    .describe(
      "The working directory. The default is the daemon's own or, on a system-wide daemon, the user's home.",
    ),
  env: variables
    .optional()
    .describe(
      "The whole environment. The default is the daemon's own or, on a system-wide daemon, a login environment. With an image, these variables are added to the image's.",
    ),
  add_env: variables.optional().describe("Variables to add to `env`, or to the default environment."),
  slurm: z
    .strictObject({ variables: mapping(word(200).regex(/^SLURM_\w+$/), word(MAX_PATH), 100) })
    .optional()
    .describe("Sets these variables, along with the variables that Slurm sets for a running job."),
  umask: z.int().min(0).max(0o777).optional(),
  kill_after: parsed(parseDuration).optional(),
  park: z
    .boolean()
    .optional()
    .describe(
      "`true` lets hotdesk park the workload for interactive or higher-priority work. `false` forbids parking.",
    ),
  client_pid: pid
    .optional()
    .describe("The pid of a client that will start the command itself, by calling `launch` and `attach`."),
  within: text(100)
    .optional()
    .describe("The client's HOTDESK_ATTEMPT, if the client is running inside a lease."),
  within_run: text(100).optional().describe("The client's HOTDESK_NESTED_RUN."),
};

const job = z.strictObject({
  kind: z.literal("job"),
  command: commandLine()
    .default([])
    .describe("The command line. Leave it out to run an image's default command."),
  ...common,
  ...command,
  time: limit,
  signal: parsed(parseWarningSignal)
    .optional()
    .describe(
      "A signal to send to the job's main program before the time limit. `USR1@5m` sends SIGUSR1 five minutes before.",
    ),
  signal_to: z
    .enum(SIGNAL_TARGETS)
    .optional()
    .describe(
      "Which processes get `signal`. With `handlers`, none does unless a program handles the signal. With `command`, the job's first process does.",
    ),
  at: moment,
  after: after.default([]),
  after_any: after
    .default([])
    .describe("Jobs that must end before this job starts. Unlike those in `after`, they may end in any way."),
  after_failure: after
    .default([])
    .describe("Like `after_any`, but this job runs only if one of these jobs does not complete."),
  hold: toggle.describe("Keeps the job in the queue until an update releases it."),
  array: parsed(parseArray, 100_000).optional(),
  array_limit: arrayLimit,
  params: mapping(text(64).regex(/^[A-Za-z]\w*$/), list(word(MAX_PATH), MAX_ARRAY, 1), 16)
    .optional()
    .describe(
      "Submits an array with one job for each combination of these values. The values replace `{NAME}` in `command` and `output`.",
    ),
  script: z
    .strictObject({
      content: z.base64().max(Math.ceil(MAX_SCRIPT_BYTES / 3) * 4, "A script can have at most 512 KiB"),
      argument: z.int().min(0).max(100),
    })
    .optional()
    .describe(
      "A script to run. `content` is the file in base64. The file replaces the word of `command` at index `argument`, counted from 0.",
    ),
  output: outputFile.describe(
    "A file that receives a copy of the job's output. The name may use Slurm's patterns, such as `%j`.",
  ),
  error: outputFile.describe(
    "A file that receives a copy of the job's stderr, which is then left out of `output`.",
  ),
  append: toggle.describe("Appends to `output` and `error` instead of emptying them first."),
  requeue: toggle.describe(
    "Queues the job again, without using a retry, if the job is evicted or the machine goes down.",
  ),
  needs: list(text(200), 16).default([]),
  retries: z.int().min(0).max(100).default(0),
  allow_overlap: toggle.describe(
    "Allows a fleet job to be retried on another host while its own host is unreachable and may still be running it.",
  ),
  preemptible: toggle,
  free_room_only: toggle.describe(
    "With `on_conflict: fail`, refuses the job instead of evicting anything, even an idle model.",
  ),
  host: text(100)
    .regex(HOST_NAME, "It has to be a host's name, or any")
    .optional()
    .describe(
      "The fleet host to run on, or `any`. For such a job, `env` only adds to the default environment.",
    ),
});

const clocks = { idle: limit, max: limit };

const session = z.strictObject({
  kind: z.literal("session"),
  command: commandLine()
    .default([])
    .describe("The command line or, with `engine`, extra arguments for the engine."),
  engine: z.literal("jupyter").optional(),
  kernel: toggle.describe("Marks the session as an editor's notebook kernel."),
  ...common,
  ...command,
  ...clocks,
});

const reservation = z.strictObject({
  kind: z.literal("reservation"),
  ...common,
  ...clocks,
  name: label,
  for: limit,
  pid: pid
    .optional()
    .describe(
      "A process whose use counts toward the reservation. The reservation ends when the process exits.",
    ),
});

export const submit = z.discriminatedUnion("kind", [job, session, reservation]);
export const adopt = z.strictObject({ pid, ...size, name: label.optional(), project: label.optional() });
const rehearsalCheck = z.strictObject({
  name: z.enum(REHEARSAL_CHECKS),
  result: z.enum(CHECK_RESULTS),
  message: text(MAX_CHECK_MESSAGE),
  took_ms: z.int().min(0).max(1e9).nullable(),
});
export const rehearsal = z.strictObject({
  uuid: text(100),
  driver_version: text(80),
  size_mib: z.int().min(1).max(MAX_REHEARSAL_MIB),
  checks: list(rehearsalCheck, REHEARSAL_CHECKS.length, 1),
});
export const load = z.strictObject({ on_conflict: z.enum(ON_CONFLICT).default("fail"), ...consent });
export const stop = z.strictObject({ now });
export const stopMany = z.strictObject({
  ids: list(idOrName, 100_000, 0, (one) => typeof one === "string" && one.length <= MAX_ID_OR_NAME)
    // Each name is looked for in the whole queue.
    .refine(
      (ids) => ids.filter((one) => !JOB_ID.test(one)).length <= MAX_NAMES,
      `At most ${MAX_NAMES} can be names`,
    )
    .default([])
    .describe(
      "IDs or names. If the list is empty, every job, session and reservation that matches the filters is stopped.",
    ),
  project: text(200).optional(),
  owner: text(200)
    .optional()
    .describe("The user whose workloads a name, `project` or `queued` selects. The default is the caller."),
  queued: toggle,
  now,
  detach: toggle.describe(
    "Responds as soon as the stop is stored, without waiting for the workloads to end.",
  ),
});
export const extend = z.strictObject({
  by: parsed(parseLimit).refine(Number.isFinite, "It cannot be off").optional(),
});
export const attach = z.strictObject({ attempt_token: text(100), pid });
export const exec = z.strictObject({
  client_pid: pid,
  command: commandLine(1),
  tty: toggle.describe("Gives the command a terminal, if it runs in a container."),
});
export const nestedEnd = z.strictObject({ client_pid: pid });
export const nested = nestedEnd.extend({ env: variables, wait: z.boolean() });
export const show = z.object({
  own: queryFlag.describe("If true, a name matches only the caller's own workloads."),
});
export const resume = z.strictObject({ device: selectors });
export const pause = resume.extend({
  for: limit,
  hold: toggle.describe(
    "Responds with an event stream that sends `paused`. The pause ends when the stream is closed.",
  ),
});
export const shutdown = z.strictObject({
  now,
  all: toggle.describe("Also ends all jobs, sessions and reservations."),
});

export const logs = z.object({
  follow: queryFlag,
  from: queryCount
    .default(0)
    .describe(
      "The byte position to resume from: the `hotdesk-log-start` header of an earlier response, plus the bytes read. If that response had `hotdesk-log-head: START,N` and you read at most N bytes, add them to START instead.",
    ),
  tail: queryCount.optional().describe("Starts at most this many bytes before the end of the log."),
});
export const listing = z.object({
  max_queued: queryCount.optional().describe("The most queued workloads to list."),
  fold_arrays: queryFlag.describe("Lists only the first queued job of each array."),
  fresh: queryFlag.describe(
    "Waits for a new hardware reading instead of reusing one from the last second. If the reading hangs, `gpus_stale_seconds` is set.",
  ),
});
const filters = {
  project: text(200).optional(),
  kind: z.enum(KINDS).optional(),
  owner: text(200).optional(),
  name: idOrName.optional().describe("Part of a workload's name, or an ID."),
};
export const search = listing.extend(filters);
export const history = z.object({
  ...filters,
  limit: z.coerce.number().int().min(1).max(10_000).default(50),
  reason: z.enum(END_REASONS).optional(),
  offset: queryCount.max(1e9).default(0),
  fold_arrays: queryFlag.describe(
    "Lists only the last job of each array on this host, and of each rerun of an array.",
  ),
  since: moment.describe("Lists only workloads that ended at or after this time."),
  until: moment.describe("Lists only workloads that were created before this time."),
});
export const requestLog = z.object({
  model: z.string().max(200).optional().describe("Lists only the requests for this model."),
  limit: z.coerce.number().int().min(1).default(50),
});
export const events = z.object({
  changes: queryFlag.describe("Also sends a `change` event for every change that a user makes."),
});
export const since = (byDefault: string) =>
  parsed(parseLimit).prefault(byDefault).describe("How far back to report, such as `12h` or `7d`.");
export const timeline = z.object({ since: since("24h") });

export const idempotencyHeader = z.object({ "idempotency-key": label.optional() });
export const login = z.object({ code: text(100) });

export const token = z.strictObject({
  scope: z.enum(SCOPES),
  name: label.optional(),
  user: label.optional(),
  for: limit.describe("How long the token is valid. By default, it is valid until it is revoked."),
});
export type SubmitRequest = z.input<typeof submit>;
export type Submitted = z.output<typeof submit>;
