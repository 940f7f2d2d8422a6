/** The keys of the config file, with their defaults. The manual's tables and the JSON Schema are made from these. */
import { z } from "zod";
import { ARRAY_MODES, FORMATS } from "../notify/formats.js";
import { defaultsSchema, modelSchema } from "./model-schema.js";
import { parseOrigin } from "./origins.js";
import {
  isOff,
  parseAddress,
  parseCount,
  parseCpus,
  parseGpus,
  parsePercent,
  parseShare,
  parseSize,
  parseValkeyUrl,
} from "./units.js";
import {
  apiKey,
  byCommas,
  byName,
  catching,
  command,
  count,
  cpus,
  duration,
  flag,
  limit,
  listOf,
  name,
  names,
  origin,
  orOff,
  scalar,
  section,
  size,
  text,
} from "./values.js";

const gateway = section({
  requireToken: flag.describe(
    "Requires a key even when `apiKeys` is empty. A token from `hotdesk token create` always works as a key.",
  ),
  allowedHosts: names
    .default([])
    .describe(
      "Host names that clients may use for the gateway when it requires no key, besides this machine's own names.",
    ),
  allowedOrigins: listOf(scalar(parseOrigin), byCommas)
    .default([])
    .describe(
      "Origins of web pages that may call the gateway without a key, or with a browser's login, such as `https://chat.example.org` or `https://*.example.org`.",
    ),
  maxBody: size.prefault("100M").describe("The maximum size of a request body."),
  maxWaiting: count.prefault("1000").describe("How many requests may wait for a model at once."),
  maxWaitingBodies: size
    .prefault("512M")
    .describe("The maximum total size of the bodies of waiting requests."),
  keepAlive: duration.prefault("15s").describe("How often a waiting stream gets a keep-alive comment."),
});

const autoOr = (parse: (text: string) => number) =>
  scalar(
    (value) => (/^auto$/i.test(value.trim()) ? "auto" : isOff(value) ? "off" : parse(value)),
    ["auto", "off"],
  ).prefault("auto");

const budget = section({
  memory: autoOr(parseSize).describe(
    "The host memory that hotdesk may give to workloads: `auto`, a size, or `off` for no limit.",
  ),
  cpus: autoOr(parseCpus).describe(
    "The CPUs that hotdesk may give to workloads: `auto`, a number, or `off` for no limit.",
  ),
});

const gpus = section({
  headroom: size.prefault("256M").describe("The memory that hotdesk leaves free on each GPU."),
  foreignTolerance: size
    .prefault("1G")
    .describe(
      "How much memory compute processes outside hotdesk may use on a GPU that hotdesk still gives out as a whole GPU.",
    ),
  exclude: names.default([]).describe("GPUs that no workload may use or see, by index, UUID or name."),
  modelRoom: byName(
    scalar(parseShare, ["12G", "50%"]),
    "Write a card and a size here, like {0: 12G}.",
  ).describe("GPU memory that is set aside for models, for each GPU, such as `{0: 12G}` or `{0: 50%}`."),
  onOverrun: text
    .pipe(z.string().trim().toLowerCase())
    .pipe(z.enum(["warn", "stop"], "Write warn or stop."))
    .meta({ examples: ["warn", "stop"] })
    .prefault("warn")
    .describe("What to do when a workload uses more GPU memory than it asked for: `warn` or `stop`."),
  probeTimeout: limit.prefault("10s").describe("The timeout for one call to a GPU driver or tool."),
});

const sharing = section({
  turn: duration
    .prefault("30s")
    .describe(
      "How long a busy model keeps its GPU before it makes way for another model, a session or a reservation.",
    ),
  // In the simulated week (bench/week.mjs), neither `grace` nor `patience` changes how busy the GPUs are, or keeps a long
  // queue from delaying requests for hours. Only parking or `gpus.modelRoom` does that.
  grace: duration
    .prefault("5m")
    .describe(
      "How long a model has to be idle before a job may evict it. Also how long a job runs before it may be preempted.",
    ),
  patience: duration.prefault("30m").describe("How long a job waits before it may evict even a busy model."),
  drain: duration
    .prefault("5m")
    .describe("How long requests in flight may take to finish when a model has to stop."),
  queueTimeout: duration
    .prefault("10m")
    .describe("How long a request waits for its model to get memory before it fails with a 503."),
  killAfter: duration
    .optional()
    .describe(
      "How long to wait between SIGTERM and SIGKILL. By default a job gets `1m`, to save a checkpoint, and everything else gets `10s`.",
    ),
});

const parking = section({
  enabled: flag
    .unwrap()
    .prefault("true")
    .describe(
      "Parks work that would otherwise be stopped to free its GPU memory. `false` turns all parking off.",
    ),
  allJobs: flag.describe(
    "Lets hotdesk park every job, as if each had `--park`. This does not apply on a GPU that has failed `hotdesk doctor --gpu`.",
  ),
  maxMemory: orOff(parseSize, Infinity)
    .prefault("off")
    .describe(
      "The total host memory that may hold the GPU memory of parked workloads. With `off`, only `budget.memory` limits it.",
    ),
  timeout: limit
    .prefault("1m")
    .describe(
      "The timeout for one call to the driver. A call that copies memory gets this much more for each 16 GiB.",
    ),
});

const jobs = section({
  memory: size
    .prefault("1G")
    .describe("The host memory set aside for a job or session that has no `--memory`."),
  cpus: cpus.prefault("1").describe("The CPUs set aside for a job or session that has no `--cpus`."),
  time: limit.prefault("off").describe("The time limit of a job that has no `--time`."),
  maxTime: limit.prefault("off").describe("The longest `--time` allowed."),
  maxProcesses: autoOr(parseCount)
    .refine((most) => most !== 0, "Write at least 1, or `off` for no limit.")
    .describe(
      "The maximum number of processes and threads in one job or session, on a system-wide daemon: `auto`, a number, or `off`.",
    ),
  keepEnvironment: duration
    .prefault("7d")
    .describe(
      "How long a job's environment is kept after the job ends, so that `hotdesk rerun` can use it. With `off`, it is kept for as long as the job is in the history.",
    ),
});

const sessions = section({
  idle: limit.prefault("12h").describe("A session or reservation ends after it has been idle for this long."),
  idleWhenWanted: duration
    .prefault("30m")
    .describe(
      "The shorter idle timeout that applies while another workload is waiting for the same resources.",
    ),
  max: limit
    .prefault("7d")
    .describe("The maximum lifetime of a session or reservation, and the longest `--max` allowed."),
  warn: duration
    .prefault("10m")
    .transform((ms) => (ms === Infinity ? 0 : ms))
    .describe("How long before a session or reservation expires its owner is warned."),
});

const logSize = size.refine((mib) => mib > 0, "Write at least 1M.");

const logs = section({
  maxSize: logSize
    .prefault("1G")
    .describe("The maximum size of one job's or session's log. hotdesk cuts the middle out of a larger log."),
  maxTotal: logSize
    .prefault("10G")
    .describe(
      "The maximum size of all logs together. Above it, hotdesk deletes the oldest logs of workloads that have ended.",
    ),
});

const project = section({
  minJobs: count
    .prefault("0")
    .describe("While the project has fewer running jobs than this, its jobs go to the front of the queue."),
  hostShare: scalar(parsePercent)
    .prefault("100%")
    .describe("The largest share of `budget.memory` and `budget.cpus` that the project may use."),
});

const caps = section({
  gpus: orOff(parseGpus, Infinity)
    .optional()
    .describe("How many GPUs one user may use at once. Part of a GPU counts as that fraction of one."),
  vram: orOff(parseSize, Infinity).optional().describe("How much GPU memory one user may use at once."),
  sessions: orOff(parseCount, Infinity).optional().describe("How many sessions one user may have at once."),
});

const users = section({
  admins: names
    .default([])
    .describe("The admins, besides root: user names, and group names with an `@` in front."),
  containers: names.default([]).describe("Who may run containers with `--image`, besides the admins."),
  allowLocked: names
    .default([])
    .describe("Who may run work even though their account has expired or has `nologin` as its shell."),
  maxRequests: count
    .refine((most) => most > 0, "Write at least 1.")
    .prefault("1000")
    .describe(
      "How many requests, streams and waits one user may have open at once. This also applies to a personal daemon.",
    ),
  service: name
    .prefault("hotdesk")
    .describe("The account that runs models, and the `notify` commands in the config."),
  caps: caps.prefault({}).describe("The limits for each user. By default there are none."),
  capsFor: byName(caps, "Write each user as `name:`, with their caps below it.").describe(
    "Limits for individual users, by user name. A limit that is left out comes from `caps`, and `off` means no limit.",
  ),
});

const target = section({
  run: command
    .optional()
    .describe(
      "A command that gets each event on stdin, and confirms delivery by exiting with 0. It runs in the config file's folder, without a shell.",
    ),
  url: name
    .optional()
    .describe(
      "A webhook, instead of `run`. It gets each event as a POST, and confirms delivery with any 2xx status. Redirects are not followed.",
    ),
  format: z
    .enum(FORMATS, `Write one of ${FORMATS.join(", ")}.`)
    .optional()
    .describe(
      "The message format: `json`, `text`, `slack`, `discord`, `mattermost` or `ntfy`. By default hotdesk detects the service from the URL, and otherwise uses `json`.",
    ),
  arrays: z
    .enum(ARRAY_MODES, "Write summary or each.")
    .optional()
    .describe(
      "`summary` reports a job array as a whole, and `each` reports every job. The default is `each` for `json`, and `summary` for the other formats.",
    ),
  on: names
    .optional()
    .describe(
      "The event types and end reasons to send. A reason selects the `ended` events that have that reason.",
    ),
  name: name
    .optional()
    .describe(
      "The name shown in `hotdesk status` and in the log, which never show the full URL. The default is the program's name or the URL's origin.",
    ),
  headers: byName(text, "Write each header as `Name: value`.").describe(
    "Extra HTTP headers for a webhook, as a mapping. You can also put `user:password@` in the URL.",
  ),
  secret: name
    .optional()
    .describe("The key that signs this target's events, instead of the key in the file `notify.secret`."),
  timeout: limit
    .prefault("10s")
    .describe(
      "The timeout for one delivery attempt. A command that times out is killed with its process group. The same happens if the daemon dies.",
    ),
});

const required = (what: string) => z.string(`It has to be given: ${what}.`).pipe(name);

const fleet = section({
  url: required("where Valkey is, like redis://valkey.example.org:6379")
    .transform(catching(parseValkeyUrl))
    .describe(
      "The URL of the Valkey server: `redis://`, or `rediss://` for TLS. A password may be percent-encoded, and must be if it contains a `%` followed by two hex digits. Two fleets on one Valkey server need separate databases, such as `…:6379/1`.",
    ),
  secret: required("the same on every host, like the output of `openssl rand -hex 32`").describe(
    "A shared secret of 32 or more random characters, the same on every host. It is never sent over the network.",
  ),
  name: name
    .optional()
    .describe(
      "This host's name in the fleet. The default is the hostname, up to its first dot. A daemon cannot join if a running daemon already has its name, or if it was renamed while it had fleet jobs.",
    ),
  advertise: origin("http://box-1:3375")
    .optional()
    .describe(
      "The URL at which other hosts reach this host's gateway. The default is the `listen` address, with the hostname in place of `0.0.0.0`.",
    ),
  heartbeat: duration
    .prefault("15s")
    .describe("How often this host publishes its status. It also publishes each change within 100 ms."),
  expiry: duration
    .prefault("90s")
    .describe(
      "How long a published status stays valid. After that the host counts as silent, and after 7 days it is forgotten.",
    ),
  allowRoot: flag.describe(
    "Lets fleet jobs run as root on this host, either as root's own jobs on a system-wide daemon or inside a container.",
  ),
});

const unlessOff = (value: unknown) => (typeof value === "string" && isOff(value) ? undefined : value);

export const fileSchema = z.object(
  {
    listen: listOf(scalar(parseAddress), byCommas)
      .refine((addresses) => addresses.length > 0, "Give at least one address.")
      .prefault("127.0.0.1:3375")
      .describe(
        "The address of the gateway, which answers requests to models, or a list of addresses. `--listen` overrides it.",
      ),
    apiKeys: listOf(apiKey)
      .default([])
      .describe(
        "The API keys that the gateway accepts. They are required if it listens on more than loopback, unless you write `off` to let anyone in.",
      ),
    control: orOff(parseAddress, "off" as const)
      .optional()
      .describe(
        "The address of the dashboard and the control API, or `off`. The default is `127.0.0.1:3376`, or any free port if that one is taken.",
      ),
    controlUrl: origin("https://gpu.example.org")
      .optional()
      .describe("The URL at which browsers reach the dashboard, if it is behind a reverse proxy."),
    gateway: gateway.prefault({}).describe("Who may call the gateway, and its limits."),
    budget: budget.prefault({}).describe("How much host memory and CPU hotdesk may give to workloads."),
    gpus: gpus.prefault({}).describe("Which GPUs hotdesk uses, and how much of their memory."),
    sharing: sharing.prefault({}).describe("When one workload has to make way for another."),
    parking: parking
      .prefault({})
      .describe("When hotdesk may suspend running work and move its GPU memory to host memory."),
    jobs: jobs.prefault({}).describe("The defaults and limits for jobs."),
    sessions: sessions.prefault({}).describe("The timeouts of sessions and reservations."),
    logs: logs.prefault({}).describe("How much log output is kept."),
    modelsDir: listOf(name)
      .default([])
      .describe(
        "A folder of models, or a list of folders. hotdesk serves each model under its file name. `--models-dir` adds another folder.",
      ),
    defaultModel: name
      .optional()
      .describe("The model that answers a request that names none, on the routes that this model supports."),
    defaults: defaultsSchema.prefault({}).describe(
      `Defaults for every model that does not set these keys itself: ${Object.keys(defaultsSchema.shape)
        .map((key) => `\`${key}\``)
        .join(", ")}.`,
    ),
    models: byName(modelSchema, "Write each model as `name:`, with its keys below it.").describe(
      "The models that the gateway serves, by name. An entry with no `engine`, `cmd` or `url` changes the settings of a model that was found or pulled.",
    ),
    projects: byName(project, "Write each project as `name:`, with its keys below it.").describe(
      "Settings for each `--project`, by name.",
    ),
    users: users.prefault({}).describe("The admins and per-user limits of a system-wide daemon."),
    notify: z
      // A single target needs no list.
      .preprocess((value) => [unlessOff(value) ?? []].flat(), z.array(target))
      .meta({ type: ["array", "object", "string", "boolean"] })
      .default([])
      .describe("Commands and webhooks that receive events."),
    fleet: z
      .preprocess(unlessOff, fleet.optional())
      .meta({ type: ["object", "string", "boolean"] })
      .optional()
      .describe("Joins this machine to a fleet of hotdesk hosts."),
  },
  "The file has to be a mapping of keys, such as `models:`.",
);

export type ConfigFile = z.output<typeof fileSchema>;
export type TargetEntry = z.output<typeof target>;
