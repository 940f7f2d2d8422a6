/** The control API's answers, which `--json` prints. */
import { z } from "zod";
import { DRIVERS, END_REASONS, KINDS, PROGRESS_PHASES, STATES } from "../core/index.js";
import { AREAS, LEVELS } from "../doctor/finding.js";
import { SCOPES } from "../users/actor.js";
import { arraySummary } from "./schemas/arrays.js";
import { targetState } from "./schemas/notify.js";
import { id, ids, maybeNumber, maybeText, maybeTime, params, texts, time } from "./schemas/values.js";

const claim = z.object({
  gpus: maybeNumber,
  vram_mib: maybeNumber.describe("On each card."),
  memory_mib: maybeNumber,
  cpus: z.number(),
});
const use = z.object({
  vram_mib: maybeNumber.describe("On the card where it is most."),
  memory_mib: maybeNumber,
});

export const workload = z.object({
  id,
  kind: z.enum(KINDS),
  name: z.string(),
  owner: z.string(),
  uid: maybeNumber.describe("Its owner's, on a system-wide daemon."),
  project: maybeText,
  priority: z.number(),
  host: z.string(),
  state: z.enum(STATES),
  reason: z.enum(END_REASONS).nullable(),
  message: z.string().describe("What it is doing, why it waits, or how it ended."),
  warning: maybeText.describe("Set while it is about to lapse."),
  wanted: z.boolean().describe("Someone waits for its room, so `sessions.idleWhenWanted` applies."),
  exit_code: maybeNumber,
  attempt: z.number().describe("How many leases it has been granted."),
  array_id: id.nullable().describe("The ID of its array's first job. A rerun keeps it."),
  array_index: maybeNumber,
  array_limit: maybeNumber,
  params,
  time_limit_seconds: maybeNumber,
  wait_code: maybeText.describe("While it is queued, the `code` of `why`."),
  gpus: texts.describe("UUIDs."),
  claim: claim.describe("As granted; until then, as stated."),
  used: use,
  peak: use,
  driver: z.enum(DRIVERS).nullable().describe("`null` if hotdesk starts nothing for it."),
  image: maybeText,
  notes: texts.describe("Of its last attempt: limits that are not enforced, and the like."),
  overran: z.boolean().describe("It has taken more of a card than it stated."),
  best_effort: z.boolean(),
  pinned: z.boolean(),
  in_flight: z.number(),
  blocked_by: ids,
  created_at: time,
  started_at: maybeTime,
  last_active_at: maybeTime,
  parked_at: maybeTime.describe("Set while it is parked."),
  awaits_unpark: z.boolean().describe("Someone ran `park`, so it stays parked until `unpark`."),
  ended_at: maybeTime,
  expires_at: maybeTime,
});

const attempt = z.object({
  number: z.number(),
  host: z.string(),
  gpus: texts,
  claim,
  peak: use,
  waited_seconds: z.number(),
  ran_seconds: z.number().describe("Without the time that it was parked."),
  reason: z.enum(END_REASONS),
  exit_code: maybeNumber,
});

export const details = workload.extend({
  command: texts.nullable().describe("Only for its owner and admins, as are the next three."),
  cwd: maybeText,
  output: maybeText.describe("The file that gets a copy of its output."),
  error: maybeText,
  link: maybeText.describe("To its Jupyter, with the token. Only for its owner."),
  attempts: z.array(attempt).describe("Those that have ended."),
  advice: texts.describe("Where to look if it failed, and where it used far more or less than it claimed."),
});

export const workloads = z.object({ workloads: z.array(workload) });

export const arrayJobs = z.object({
  jobs: z.array(workload.pick({ id: true, state: true, reason: true, warning: true })),
});

export const receipt = z.object({
  ids: ids.describe("One for each job of an array."),
  workload: workload.describe("The first of them."),
  within: z
    .boolean()
    .describe("Nothing was queued: it fits in the lease that `within` named, which is the workload."),
  notice: z.string().optional().describe("Set if it will get less than it seems to ask for."),
});

export const nested = z.object({
  env: z.record(z.string(), maybeText).nullable().describe("`null` while it has no share."),
});

export const launch = z.object({
  attempt_token: z.string().describe("Its HOTDESK_ATTEMPT."),
  command: texts,
  env: z.record(z.string(), maybeText).describe("What uses this lease. `null` is to be unset."),
  exit_file: z.string(),
  container: z
    .object({ socket: maybeText.describe("`null`: the control socket relays the calls."), id: z.string() })
    .nullable()
    .describe("If it has one, the client takes its streams there, and then attaches with its own pid."),
  link: maybeText,
});

export const exec = z.object({
  attempt_token: z.string(),
  env: z.record(z.string(), z.string()).describe("The whole environment. Empty for a container."),
  cwd: z.string(),
  umask: maybeNumber,
  container_exec: maybeText.describe(
    "For a container, its runtime's ID of the command. The control socket relays the calls.",
  ),
});

const gpu = z.object({
  uuid: z.string(),
  index: z.number(),
  slice: maybeNumber,
  name: z.string(),
  vendor: z.string().describe("`nvidia`, `amd`, `intel` or `apple`."),
  driver_version: maybeText,
  mps: z.boolean().describe("An MPS server is on it."),
  unified: z.boolean().describe("Its figures are those of the host's memory."),
  total_mib: maybeNumber,
  used_mib: maybeNumber,
  leased_mib: z.number(),
  held_mib: z.number().describe("Free, and kept so for a waiter."),
  foreign_mib: maybeNumber,
  foreign_estimated: z.boolean(),
  free_mib: maybeNumber.describe("What could be granted now, to a model."),
  model_room_mib: z.number().describe("What jobs, sessions and reservations have to leave to models."),
  utilization_percent: maybeNumber,
  power_watts: maybeNumber,
  temperature_celsius: maybeNumber,
  last_xid: maybeNumber.describe("The last error that NVIDIA's driver has reported while it was in use."),
  holders: z.array(
    z.object({
      id,
      leased_mib: z.number(),
      used_mib: maybeNumber.describe("It may be an estimate."),
      listed_mib: maybeNumber.describe("What the card lists against its processes, if it lists any."),
    }),
  ),
});

const budget = z.object({
  memory_mib: maybeNumber,
  cpus: maybeNumber,
  leased_memory_mib: z.number(),
  leased_cpus: z.number(),
  held_memory_mib: z.number(),
  held_cpus: z.number(),
  foreign_memory_mib: z.number(),
});

const host = z.object({
  name: z.string(),
  self: z.boolean().describe("It is the one that answers."),
  alive: z
    .boolean()
    .describe("It has not shut down, and its row has not expired. If not, the rest is as it last was."),
  shut_down: z.boolean().describe("It said so as it left."),
  heard_at: time,
  version: z.string(),
  address: maybeText.describe("Of its gateway."),
  paused: z.boolean(),
  gpus: z.array(gpu),
  budget,
  running: z.number(),
  queued: z.number(),
  holds: ids.describe("The waiters that room is kept for."),
  orphans: ids.describe("What is stuck, or was found running with no record."),
  models: z.array(z.object({ name: z.string(), loaded: z.boolean() })),
  drivers: z.array(z.enum(DRIVERS)),
});

const fleetError = maybeText.describe("Why this host is out of touch with its fleet, if it is.");
const leftOut = texts.describe("Hosts on the same Valkey that have another secret.");
export const hosts = z.object({ hosts: z.array(host), hosts_left_out: leftOut, fleet_error: fleetError });
export const history = workloads.extend({ fleet_error: fleetError });

export const status = workloads.extend({
  host: z.string(),
  hosts: z.array(host).describe("The others of its fleet."),
  hosts_left_out: leftOut,
  fleet_error: fleetError,
  gpus: z.array(gpu),
  gpu_errors: texts,
  gpus_stale_seconds: maybeNumber.describe(
    "Set while a GPU tool is slow to answer: how old the figures in `gpus` are.",
  ),
  runtime_errors: texts.describe("Of the container runtimes in use."),
  budget,
  default_time_limit_seconds: maybeNumber.describe("The time limit of a job that states none."),
  queued: z.number().describe("How many wait, whether listed or not."),
  arrays: z.array(arraySummary).describe("The first 20 of the arrays that have live jobs."),
  pauses: z.array(
    z.object({
      device: maybeText.describe("`null` is the whole machine."),
      until: maybeTime,
      is_held: z.boolean().describe("It ends with a command."),
    }),
  ),
  config_error: maybeText.describe("Why the config as it now is on disk is not in force."),
  storage_error: maybeText.describe(
    "Why nothing new is started: the state folder cannot be written, or the daemon is out of descriptors or processes.",
  ),
  notify: z.array(
    z.object({
      name: z.string(),
      state: targetState,
      cause: maybeText,
      since: maybeTime,
      unconfirmed: z.number().describe("Events that wait in its outbox."),
    }),
  ),
  listen: texts,
  system_wide: z.boolean(),
});

const model = z.object({
  name: z.string(),
  aliases: texts,
  engine: maybeText,
  state: z.enum([...STATES, "unloaded"]),
  id: id.nullable().describe("Of its live workload."),
  claim,
  cannot_start: maybeText.describe("Why a request for it would be refused now, whatever else ran."),
  size_source: z.enum(["config", "measured", "estimated", "unknown"]),
  pinned: z.boolean(),
  preload: z.boolean(),
  ttl_seconds: z.number(),
  context: maybeNumber.describe("The tokens that one request may have."),
  capabilities: texts.describe(
    "Such as `chat`, `tools`, `vision` and `embedding`. Empty if they are not known.",
  ),
  fallback: maybeText.describe("`cpu` or a model's name."),
  is_on_cpu: z.boolean().describe("Its copy on the CPU is loaded, in its place."),
  page_path: maybeText.describe("Where the gateway serves the engine's own web page, if it has one."),
  last_failure: z
    .object({
      id: id.nullable().describe("Of the workload. `null` for a detached load that was refused."),
      message: z.string(),
      at: time,
    })
    .nullable()
    .describe("Set while it is unloaded because its last load failed, or because it crashed."),
});

export const models = z.object({
  models: z.array(model),
  remote_models: z.array(z.object({ name: z.string(), aliases: texts, host: z.string() })),
});

export const fileProgress = z.object({
  file: z.string(),
  digest: z.string(),
  done_bytes: z.number(),
  total_bytes: z.number(),
});
export const downloads = z.object({
  downloads: z.array(
    z.object({
      name: z.string(),
      progress: fileProgress
        .nullable()
        .describe("Of the file that is being fetched. `null` before the first."),
    }),
  ),
});

export const requestLog = z.object({
  requests: z.array(
    z.object({
      at: time.describe("When it arrived."),
      model: z.string(),
      fallback: maybeText.describe("`cpu` or a model's name, if that answered in place of `model`."),
      route: z.string(),
      user: maybeText.describe("If it came with a token."),
      status: z
        .number()
        .describe("499 if the client left first. An error within a stream has its own status."),
      error: maybeText.describe("The `code` of an error, unless that is the engine's own."),
      wait_seconds: z.number().describe("For room, or for a slot."),
      load_seconds: z.number().describe("For the model to load."),
      seconds: z.number().describe("In all."),
      input_tokens: maybeNumber,
      output_tokens: maybeNumber,
      tokens_per_second: maybeNumber.describe("Of the output."),
    }),
  ),
});

export const revision = z.object({
  revision: z.string().describe("Changes whenever `/events?changes=true` sends an event, and at a restart."),
  at: time.describe("By the daemon's clock."),
});

export const why = z.object({
  id: id.nullable(),
  code: z.string(),
  message: z.string(),
  cause: maybeText.describe(
    "The line of a failed job's log that best says why. Only for its owner and admins.",
  ),
  hint: maybeText,
  blocked_by: ids,
});

const service = z.object({ id, kind: z.enum(KINDS), name: z.string() });

export const progress = service.extend({
  phase: z.enum(PROGRESS_PHASES),
  reason: z.enum(END_REASONS).nullable().describe("Why it stops, has stopped, or is about to."),
  message: z.string(),
  for: service.nullable().describe("The waiter on whose behalf it happens."),
  at: time,
});

const problem = z.object({
  code: z.string(),
  message: z.string(),
  hint: z.string(),
  requested_service: service.optional(),
  holder_service: service.nullable().optional(),
  holders: z.array(workload).optional(),
  would_park: ids.optional().describe("The `holders` that `replace` would park. It would end the others."),
  recommended_actions: z
    .array(z.object({ type: z.enum(["replace", "best_effort", "cancel"]), label: z.string() }))
    .optional(),
});

export const diagnosis = z.object({
  version: z.string(),
  daemon: z.boolean(),
  findings: z.array(
    z.object({ area: z.enum(AREAS), level: z.enum(LEVELS), message: z.string(), fix: maybeText }),
  ),
});

const who = { user: z.string(), scope: z.enum(SCOPES) };
export const me = z.object({ ...who, token: id.nullable(), system_wide: z.boolean() });
export const link = z.object({ url: z.string() });

export const token = z.object({
  id,
  name: z.string(),
  ...who,
  created_at: time,
  expires_at: maybeTime,
  last_used_at: maybeTime.describe("To within an hour."),
});
export const tokens = z.object({ tokens: z.array(token) });
export const newToken = token.extend({ token: z.string() });

const series = z.array(maybeNumber).describe("A mean for each step; `null` where nothing was measured.");
export const timeline = z.object({
  from: time,
  to: time,
  steps: z.number(),
  gpus: z.array(
    gpu.pick({ uuid: true, index: true, slice: true, name: true, total_mib: true }).extend({
      foreign_mib: series,
      utilization_percent: series,
      average: z
        .object({
          recorded_seconds: z.number(),
          leased_percent: z.number().describe("Of the VRAM that can be leased."),
          used_percent: z.number().describe("The same, for what leases had in use."),
          utilization_percent: maybeNumber,
        })
        .nullable()
        .describe("Over the part of the range that has records. `null` if no part has."),
      holders: z.array(
        z.object({
          id: id.nullable().describe("`null` for several: a model's launches, or a user's brief jobs."),
          kind: z.enum(KINDS),
          name: z.string(),
          owner: z.string(),
          first: z.number().describe("The step that its figures start at."),
          leased_mib: z.array(z.number()),
          used_mib: z.array(z.number()),
        }),
      ),
    }),
  ),
});

export const error = z.object({ error: problem });
export const rehearsal = z.object({ stored_at: time });
export const changed = z.object({ ids });
export const shutdown = z.object({
  pid: z.number(),
  parked: ids.describe("Those that had no room to return, and wait for the next daemon."),
  unparked: ids.describe("Those that were brought back to their cards, as nothing else could do that."),
});

export type ClaimJson = z.infer<typeof claim>;
export type UseJson = z.infer<typeof use>;
export type WorkloadJson = z.infer<typeof workload>;
export type ArrayJobJson = z.infer<typeof arrayJobs>["jobs"][number];
export type DetailsJson = z.infer<typeof details>;
export type ReceiptJson = z.infer<typeof receipt>;
export type LaunchJson = z.infer<typeof launch>;
export type ExecJson = z.infer<typeof exec>;
export type AttemptJson = z.infer<typeof attempt>;
export type HostJson = z.infer<typeof host>;
export type HostsJson = z.infer<typeof hosts>;
export type ModelsJson = z.infer<typeof models>;
export type DownloadsJson = z.infer<typeof downloads>;
export type RequestLogJson = z.infer<typeof requestLog>;
export type HistoryJson = z.infer<typeof history>;
export type GpuJson = z.infer<typeof gpu>;
export type StatusJson = z.infer<typeof status>;
export type ModelJson = z.infer<typeof model>;
export type RevisionJson = z.infer<typeof revision>;
export type WhyJson = z.infer<typeof why>;
export type ServiceJson = z.infer<typeof service>;
export type ProgressJson = z.infer<typeof progress>;
export type MeJson = z.infer<typeof me>;
export type TokenJson = z.infer<typeof token>;
export type ShutdownJson = z.infer<typeof shutdown>;
export type TimelineJson = z.infer<typeof timeline>;
export type ErrorJson = z.infer<typeof problem>;
