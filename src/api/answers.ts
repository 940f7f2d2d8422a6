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
  vram_mib: maybeNumber.describe("VRAM on each GPU."),
  memory_mib: maybeNumber,
  cpus: z.number(),
});
const use = z.object({
  vram_mib: maybeNumber.describe("VRAM on the GPU where the workload uses the most."),
  memory_mib: maybeNumber,
});

export const workload = z.object({
  id,
  kind: z.enum(KINDS),
  name: z.string(),
  owner: z.string(),
  uid: maybeNumber.describe("The owner's Unix user ID, on a system-wide daemon."),
  project: maybeText,
  priority: z.number(),
  host: z.string(),
  state: z.enum(STATES),
  reason: z.enum(END_REASONS).nullable(),
  message: z.string().describe("What the workload is doing, why it is waiting, or how it ended."),
  warning: maybeText.describe("A warning that is set while the lease is about to expire."),
  wanted: z
    .boolean()
    .describe("Other work is waiting for this workload's resources, so `sessions.idleWhenWanted` applies."),
  exit_code: maybeNumber,
  attempt: z
    .number()
    .describe("The number of leases that the workload has been granted, one for each launch."),
  array_id: id.nullable().describe("The ID of the first job in the job's array. A rerun keeps this ID."),
  array_index: maybeNumber,
  array_limit: maybeNumber,
  params,
  time_limit_seconds: maybeNumber,
  wait_code: maybeText.describe(
    "Why the workload is queued, as the `code` that `/workloads/{id}/why` returns.",
  ),
  gpus: texts.describe("The UUIDs of the workload's GPUs."),
  claim: claim.describe(
    "The resources that were granted or, before the grant, the resources that were requested.",
  ),
  used: use,
  peak: use,
  driver: z
    .enum(DRIVERS)
    .nullable()
    .describe("How hotdesk runs the workload, or `null` if hotdesk starts no process for it."),
  image: maybeText,
  notes: texts.describe("Notes on the last attempt, such as limits that are not enforced."),
  overran: z.boolean().describe("The workload has used more VRAM than it claimed."),
  best_effort: z.boolean(),
  pinned: z.boolean(),
  in_flight: z.number(),
  blocked_by: ids,
  created_at: time,
  started_at: maybeTime,
  last_active_at: maybeTime,
  parked_at: maybeTime.describe("When the workload was parked. It is set only while the workload is parked."),
  awaits_unpark: z.boolean().describe("A user ran `park`, so the workload stays parked until `unpark`."),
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
  ran_seconds: z.number().describe("The run time, not counting time spent parked."),
  reason: z.enum(END_REASONS),
  exit_code: maybeNumber,
});

export const details = workload.extend({
  command: texts
    .nullable()
    .describe("The command line. Only the owner and admins see `command`, `cwd`, `output` and `error`."),
  cwd: maybeText,
  output: maybeText.describe("The file that receives a copy of the workload's output."),
  error: maybeText,
  link: maybeText.describe(
    "The URL of the session's Jupyter server, with its token. Only the owner sees it.",
  ),
  attempts: z.array(attempt).describe("The attempts that have ended."),
  advice: texts.describe(
    "Advice on where to look after a failure, and on claims that were far from the actual use.",
  ),
});

export const workloads = z.object({ workloads: z.array(workload) });

export const arrayJobs = z.object({
  jobs: z.array(workload.pick({ id: true, state: true, reason: true, warning: true })),
});

export const receipt = z.object({
  ids: ids.describe("The IDs of the submitted workloads. An array has one ID for each job."),
  workload: workload.describe("The first of the submitted workloads."),
  within: z
    .boolean()
    .describe(
      "The request fits in the lease that `within` named, so nothing was queued. `workload` holds that lease.",
    ),
  notice: z
    .string()
    .optional()
    .describe("A notice that is set if the workload will get less than the request seems to ask for."),
});

export const nested = z.object({
  env: z
    .record(z.string(), maybeText)
    .nullable()
    .describe("The environment for the nested command, or `null` while it has no share of the lease."),
});

export const launch = z.object({
  attempt_token: z.string().describe("The value of HOTDESK_ATTEMPT for this attempt."),
  command: texts,
  env: z
    .record(z.string(), maybeText)
    .describe("The environment variables that make a command use this lease. Unset those that are `null`."),
  exit_file: z.string(),
  container: z
    .object({
      socket: maybeText.describe(
        "The container runtime's socket, or `null` if the control socket relays the calls.",
      ),
      id: z.string(),
    })
    .nullable()
    .describe(
      "The workload's container, if any. The client connects to its streams, and then calls `attach` with the client's own pid.",
    ),
  link: maybeText,
});

export const exec = z.object({
  attempt_token: z.string(),
  env: z
    .record(z.string(), z.string())
    .describe("The command's whole environment. It is empty for a container."),
  cwd: z.string(),
  umask: maybeNumber,
  container_exec: maybeText.describe(
    "For a container, the runtime's exec ID. The control socket relays the calls to the runtime.",
  ),
});

const gpu = z.object({
  uuid: z.string(),
  index: z.number(),
  slice: maybeNumber,
  name: z.string(),
  vendor: z.string().describe("`nvidia`, `amd`, `intel` or `apple`."),
  driver_version: maybeText,
  mps: z.boolean().describe("An MPS server is running on this GPU."),
  unified: z.boolean().describe("The GPU shares the host's memory, so its memory figures are the host's."),
  total_mib: maybeNumber,
  used_mib: maybeNumber,
  leased_mib: z.number(),
  held_mib: z.number().describe("Free VRAM that hotdesk keeps for a waiting workload."),
  foreign_mib: maybeNumber,
  foreign_estimated: z.boolean(),
  free_mib: maybeNumber.describe("The VRAM that a model could be granted now."),
  model_room_mib: z
    .number()
    .describe("VRAM that is kept for models. Jobs, sessions and reservations cannot claim it."),
  utilization_percent: maybeNumber,
  power_watts: maybeNumber,
  temperature_celsius: maybeNumber,
  last_xid: maybeNumber.describe(
    "The last Xid error that NVIDIA's driver reported while the GPU was in use.",
  ),
  holders: z.array(
    z.object({
      id,
      leased_mib: z.number(),
      used_mib: maybeNumber.describe("The VRAM that the workload uses on this GPU. It may be an estimate."),
      listed_mib: maybeNumber.describe(
        "The VRAM that the GPU driver reports for the workload's processes, if it lists any.",
      ),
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
  self: z.boolean().describe("This is the host that answered the request."),
  alive: z
    .boolean()
    .describe(
      "The host has not shut down, and its heartbeat has not expired. If false, the other fields show its last known state.",
    ),
  shut_down: z.boolean().describe("The host announced that it was shutting down."),
  heard_at: time,
  version: z.string(),
  address: maybeText.describe("The address of the host's gateway."),
  paused: z.boolean(),
  gpus: z.array(gpu),
  budget,
  running: z.number(),
  queued: z.number(),
  holds: ids.describe("The waiting workloads that the host keeps free memory for."),
  orphans: ids.describe("Workloads that are stuck, or that were found running with no record."),
  models: z.array(z.object({ name: z.string(), loaded: z.boolean() })),
  drivers: z.array(z.enum(DRIVERS)),
});

const fleetError = maybeText.describe("Why this host has lost contact with its fleet, if it has.");
const leftOut = texts.describe(
  "Hosts that use the same Valkey server, but are ignored because their secret differs.",
);
export const hosts = z.object({ hosts: z.array(host), hosts_left_out: leftOut, fleet_error: fleetError });
export const history = workloads.extend({ fleet_error: fleetError });

export const status = workloads.extend({
  host: z.string(),
  hosts: z.array(host).describe("The other hosts in the fleet."),
  hosts_left_out: leftOut,
  fleet_error: fleetError,
  gpus: z.array(gpu),
  gpu_errors: texts,
  gpus_stale_seconds: maybeNumber.describe(
    "The age of the figures in `gpus`. It is set only while a GPU tool is slow to respond.",
  ),
  runtime_errors: texts.describe("Errors from the container runtimes in use."),
  budget,
  default_time_limit_seconds: maybeNumber.describe("The time limit for a job that does not set one."),
  queued: z.number().describe("The number of queued workloads, including those that are not listed."),
  arrays: z.array(arraySummary).describe("The first 20 job arrays that have unfinished jobs."),
  pauses: z.array(
    z.object({
      device: maybeText.describe("The paused GPU, or `null` if the whole machine is paused."),
      until: maybeTime,
      is_held: z.boolean().describe("The pause ends when the command that it was started for exits."),
    }),
  ),
  config_error: maybeText.describe("Why the config file on disk has not been applied."),
  storage_error: maybeText.describe(
    "Why hotdesk starts no new work: the state folder cannot be written, or the daemon is out of file descriptors or processes.",
  ),
  notify: z.array(
    z.object({
      name: z.string(),
      state: targetState,
      cause: maybeText,
      since: maybeTime,
      unconfirmed: z
        .number()
        .describe("The number of events that are waiting to be delivered to this target."),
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
  id: id.nullable().describe("The ID of the model's current workload, if it has one."),
  claim,
  cannot_start: maybeText.describe(
    "Why a request for the model would be refused now, even if nothing else were running.",
  ),
  size_source: z.enum(["config", "measured", "estimated", "unknown"]),
  pinned: z.boolean(),
  preload: z.boolean(),
  ttl_seconds: z.number(),
  context: maybeNumber.describe("The context length: the most tokens that one request may have."),
  capabilities: texts.describe(
    "What the model supports, such as `chat`, `tools`, `vision` and `embedding`. Empty if unknown.",
  ),
  fallback: maybeText.describe(
    "What answers when the model cannot get GPU memory: `cpu`, or another model's name.",
  ),
  is_on_cpu: z.boolean().describe("The model's CPU fallback is loaded in place of the model."),
  page_path: maybeText.describe("Where the gateway serves the engine's own web page, if it has one."),
  last_failure: z
    .object({
      id: id.nullable().describe("The failed workload's ID, or `null` for a detached load that was refused."),
      message: z.string(),
      at: time,
    })
    .nullable()
    .describe("The last failure. It is set while the model is unloaded because of a failed load or a crash."),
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
        .describe("The progress of the current file, or `null` before the first file starts."),
    }),
  ),
});

export const requestLog = z.object({
  requests: z.array(
    z.object({
      at: time.describe("When the request arrived."),
      model: z.string(),
      fallback: maybeText.describe(
        "The fallback that answered in place of `model`, if any: `cpu`, or a model's name.",
      ),
      route: z.string(),
      user: maybeText.describe("The user, if the request had a token."),
      status: z
        .number()
        .describe(
          "The HTTP status, or 499 if the client disconnected first. A stream that failed midway has the error's status.",
        ),
      error: maybeText.describe("The error's `code`, unless the error came from the engine."),
      wait_seconds: z.number().describe("Time spent waiting for memory, or for a free request slot."),
      load_seconds: z.number().describe("Time spent waiting for the model to load."),
      seconds: z.number().describe("The total time that the request took."),
      input_tokens: maybeNumber,
      output_tokens: maybeNumber,
      tokens_per_second: maybeNumber.describe("Output tokens per second."),
    }),
  ),
});

export const revision = z.object({
  revision: z
    .string()
    .describe(
      "A value that changes whenever `/events?changes=true` sends an event, and when the daemon restarts.",
    ),
  at: time.describe("The current time on the daemon's clock."),
});

export const why = z.object({
  id: id.nullable(),
  code: z.string(),
  message: z.string(),
  cause: maybeText.describe(
    "The log line that best explains a job's failure. Only the owner and admins see it.",
  ),
  hint: maybeText,
  blocked_by: ids,
});

const service = z.object({ id, kind: z.enum(KINDS), name: z.string() });

export const progress = service.extend({
  phase: z.enum(PROGRESS_PHASES),
  reason: z
    .enum(END_REASONS)
    .nullable()
    .describe("Why the workload is stopping, has stopped, or is about to stop."),
  message: z.string(),
  for: service.nullable().describe("The waiting workload that this step is taken for."),
  at: time,
});

const problem = z.object({
  code: z.string(),
  message: z.string(),
  hint: z.string(),
  requested_service: service.optional(),
  holder_service: service.nullable().optional(),
  holders: z.array(workload).optional(),
  would_park: ids
    .optional()
    .describe("The IDs of the `holders` that `replace` would park. `replace` would end the others."),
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
  last_used_at: maybeTime.describe("When the token was last used, to within an hour."),
});
export const tokens = z.object({ tokens: z.array(token) });
export const newToken = token.extend({ token: z.string() });

const series = z
  .array(maybeNumber)
  .describe("The mean for each time step, or `null` for a step with no measurement.");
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
          leased_percent: z.number().describe("Leased VRAM, as a percentage of the VRAM that can be leased."),
          used_percent: z
            .number()
            .describe("VRAM in use by leases, as a percentage of the VRAM that can be leased."),
          utilization_percent: maybeNumber,
        })
        .nullable()
        .describe("Averages over the part of the range that has records, or `null` if there are no records."),
      holders: z.array(
        z.object({
          id: id
            .nullable()
            .describe(
              "The workload's ID, or `null` if the row combines a model's launches or a user's short jobs.",
            ),
          kind: z.enum(KINDS),
          name: z.string(),
          owner: z.string(),
          first: z
            .number()
            .describe("The index of the time step at which `leased_mib` and `used_mib` start."),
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
  parked: ids.describe(
    "Parked workloads that did not fit back on their GPUs. They wait for the daemon's next start.",
  ),
  unparked: ids.describe(
    "Parked workloads that the daemon moved back to their GPUs, because only the daemon can do that.",
  ),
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
