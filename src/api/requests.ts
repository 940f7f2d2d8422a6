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

export const id = text(100).regex(JOB_ID, "It has to be a job's ID");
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
export const after = list(id, 10_000);
const moment = z.iso.datetime({ offset: true }).max(100).transform(Date.parse).optional();
export const arrayLimit = z
  .int()
  .min(1)
  .max(1e9)
  .nullable()
  .optional()
  .describe("How many jobs of its array may run at a time.");
const outputFile = word(MAX_PATH)
  .refine((path) => /[^/]$/.test(path), "It has to name a file")
  .optional();
const consent = {
  yes: toggle.describe("Lets `replace` end whichever jobs, sessions and reservations it has to."),
  may_end: list(text(100), 1000)
    .optional()
    .describe(
      "Lets it end only those with these IDs, as a conflict's `holders` gave them. It overrules `yes`.",
    ),
  may_park: list(text(100), 1000)
    .optional()
    .describe("Lets it park those with these IDs, as a conflict's `would_park` gave them, but not end them."),
};
const now = toggle.describe("Does not wait for requests in flight.");

export const size = {
  gpus: z.int().min(0).max(64).optional().describe("With no `vram`, whole cards."),
  vram: parsed(parseShare).optional().describe("On each card: `16G` or `50%`."),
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
    .describe("By default `fail` for a reservation, and otherwise `wait`."),
  ...consent,
  idempotency_key: label
    .optional()
    .describe("A second submission with the same key gets the first one's answer."),
};

const container = {
  image: parsed(parseImage, 500).optional(),
  driver: z.enum(DRIVERS).optional().describe("With an image, by default the first runtime that is there."),
  mount: list(word(2 * MAX_PATH).pipe(parsed(parseMount, 2 * MAX_PATH)), 64)
    .default([])
    .describe("Each is `SOURCE[:TARGET][:ro]`."),
  workdir: word(MAX_PATH)
    .pipe(parsed(parseWorkdir, MAX_PATH))
    .optional()
    .describe("By default `cwd`, which is mounted in place."),
  shm_size: parsed(parseSize).optional(),
  user: label.optional(),
  entrypoint: word(MAX_PATH).optional(),
  network: label.optional(),
  tty: toggle.describe("With `client_pid`: its container gets a terminal."),
};

const variables = mapping(word(1000).regex(/^[^=]+$/), word(MAX_WORD), 10_000).refine(
  ({ PATH }) => hasFewFolders(PATH),
  TOO_MANY_FOLDERS,
);

export const folder = word(MAX_PATH).startsWith("/", "It has to be an absolute path");

const command = {
  ...container,
  cwd: folder.optional().describe("By default the daemon's; on a system-wide one, the user's home."),
  env: variables
    .optional()
    .describe(
      "The whole environment, by default the daemon's, or on a system-wide one a login's. With an image, what is added to that of the image.",
    ),
  add_env: variables.optional().describe("Added to `env`, or to its default."),
  slurm: z
    .strictObject({ variables: mapping(word(200).regex(/^SLURM_\w+$/), word(MAX_PATH), 100) })
    .optional()
    .describe("Gives it these variables, and those that Slurm sets for a running job."),
  umask: z.int().min(0).max(0o777).optional(),
  kill_after: parsed(parseDuration).optional(),
  park: z
    .boolean()
    .optional()
    .describe("`true` has it parked for people and for a higher priority, and `false` never."),
  client_pid: pid.optional().describe("This process will start it, through `launch` and `attach`."),
  within: text(100).optional().describe("The HOTDESK_ATTEMPT of the lease that the client is in."),
  within_run: text(100).optional().describe("Its HOTDESK_NESTED_RUN."),
};

const job = z.strictObject({
  kind: z.literal("job"),
  command: commandLine().default([]).describe("It may be left to an image."),
  ...common,
  ...command,
  time: limit,
  signal: parsed(parseWarningSignal)
    .optional()
    .describe("Such as `USR1@5m`: sent to its main program that long before its time limit."),
  signal_to: z
    .enum(SIGNAL_TARGETS)
    .optional()
    .describe(
      "`handlers`: no one gets `signal` if no program handles it. `command`: its first process does.",
    ),
  at: moment,
  after: after.default([]),
  after_any: after.default([]).describe("Like `after`, but these may end in any way."),
  after_failure: after
    .default([])
    .describe("Like `after_any`, but it runs only if one of these does not complete."),
  hold: toggle.describe("It stays in the queue until an update releases it."),
  array: parsed(parseArray, 100_000).optional(),
  array_limit: arrayLimit,
  params: mapping(text(64).regex(/^[A-Za-z]\w*$/), list(word(MAX_PATH), MAX_ARRAY, 1), 16)
    .optional()
    .describe(
      "An array with a job for each combination of these values, which replace `{NAME}` in `command` and `output`.",
    ),
  script: z
    .strictObject({
      content: z.base64().max(Math.ceil(MAX_SCRIPT_BYTES / 3) * 4, "A script can have at most 512 KiB"),
      argument: z.int().min(0).max(100),
    })
    .optional()
    .describe(
      "A file, in base64, that runs in place of the word of `command` that `argument` counts to, from 0.",
    ),
  output: outputFile.describe(
    "A file that gets a copy of its output. It may have Slurm's patterns, such as `%j`.",
  ),
  error: outputFile.describe("A file that gets a copy of its stderr, which `output` then does not."),
  append: toggle.describe("`output` and `error` are not emptied first."),
  requeue: toggle.describe(
    "It is queued again, without using a retry, if it is evicted or the machine goes down.",
  ),
  needs: list(text(200), 16).default([]),
  retries: z.int().min(0).max(100).default(0),
  allow_overlap: toggle.describe(
    "Lets a fleet job use a retry on another host while its own is silent, and may still be running it.",
  ),
  preemptible: toggle,
  free_room_only: toggle.describe(
    "With `on_conflict: fail`: it is refused rather than evict even an idle model.",
  ),
  host: text(100)
    .regex(HOST_NAME, "It has to be a host's name, or any")
    .optional()
    .describe("A host of the fleet, or `any`. There, `env` only adds to the default environment."),
});

const clocks = { idle: limit, max: limit };

const session = z.strictObject({
  kind: z.literal("session"),
  command: commandLine().default([]).describe("With an engine, more arguments for it."),
  engine: z.literal("jupyter").optional(),
  kernel: toggle.describe("It is an editor's notebook kernel."),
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
  pid: pid.optional().describe("It counts this process as its own, and ends when that does."),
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
    .describe("IDs or names. With none, every job, session and reservation that matches."),
  project: text(200).optional(),
  owner: text(200)
    .optional()
    .describe("Whose, where a name, `project` or `queued` chooses. By default the caller's."),
  queued: toggle,
  now,
  detach: toggle.describe("Answers once the stop is stored, and not once they are gone."),
});
export const extend = z.strictObject({
  by: parsed(parseLimit).refine(Number.isFinite, "It cannot be off").optional(),
});
export const attach = z.strictObject({ attempt_token: text(100), pid });
export const exec = z.strictObject({
  client_pid: pid,
  command: commandLine(1),
  tty: toggle.describe("In a container, the command gets a terminal."),
});
export const nestedEnd = z.strictObject({ client_pid: pid });
export const nested = nestedEnd.extend({ env: variables, wait: z.boolean() });
export const show = z.object({
  own: queryFlag.describe("A name has to be that of a workload of the caller's."),
});
export const resume = z.strictObject({ device: selectors });
export const pause = resume.extend({
  for: limit,
  hold: toggle.describe(
    "Answers with an event stream that sends `paused`, and ends this pause when that is closed.",
  ),
});
export const shutdown = z.strictObject({
  now,
  all: toggle.describe("Ends jobs, sessions and reservations too."),
});

export const logs = z.object({
  follow: queryFlag,
  from: queryCount
    .default(0)
    .describe(
      "A position: an earlier answer's `hotdesk-log-start` header, plus the bytes read. If it has a `hotdesk-log-head` of `START,N` and no more than N were read, count from START.",
    ),
  tail: queryCount.optional().describe("Starts no more than this many bytes before the end."),
});
export const listing = z.object({
  max_queued: queryCount.optional().describe("Lists no more waiters than this."),
  fold_arrays: queryFlag.describe("Lists only the first waiter of each array."),
  fresh: queryFlag.describe(
    "Waits for a new reading of the hardware, where one of the last second would do. If one hangs, `gpus_stale_seconds` says so.",
  ),
});
const filters = {
  project: text(200).optional(),
  kind: z.enum(KINDS).optional(),
  owner: text(200).optional(),
  name: idOrName.optional().describe("A part of the name, or an ID."),
};
export const search = listing.extend(filters);
export const history = z.object({
  ...filters,
  limit: z.coerce.number().int().min(1).max(10_000).default(50),
  reason: z.enum(END_REASONS).optional(),
  offset: queryCount.max(1e9).default(0),
  fold_arrays: queryFlag.describe(
    "Lists only the last job of each of this host's arrays, and of each rerun of one.",
  ),
  since: moment.describe("Only what ended at this time or later."),
  until: moment.describe("Only what was created before this time."),
});
export const requestLog = z.object({
  model: z.string().max(200).optional().describe("Only the requests for this model."),
  limit: z.coerce.number().int().min(1).default(50),
});
export const events = z.object({
  changes: queryFlag.describe("Also sends a `change` event for whatever a person changes."),
});
export const since = (byDefault: string) =>
  parsed(parseLimit).prefault(byDefault).describe("How far back, such as `12h` or `7d`.");
export const timeline = z.object({ since: since("24h") });

export const idempotencyHeader = z.object({ "idempotency-key": label.optional() });
export const login = z.object({ code: text(100) });

export const token = z.strictObject({
  scope: z.enum(SCOPES),
  name: label.optional(),
  user: label.optional(),
  for: limit.describe("How long it works. By default until it is revoked."),
});
export type SubmitRequest = z.input<typeof submit>;
export type Submitted = z.output<typeof submit>;
