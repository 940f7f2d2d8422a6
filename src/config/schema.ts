/** The keys of the config file, with their defaults. Every scalar arrives as text. */
import { z } from "zod";
import { splitCommand } from "./command.js";
import { parseDriver, parseImage, parseMount, parseWorkdir } from "./container-units.js";
import {
  isOff,
  parseAddress,
  parseCount,
  parseCpus,
  parseDuration,
  parseFlag,
  parseGpus,
  parseLimit,
  parsePercent,
  parseShare,
  parseSize,
  parseValkeyUrl,
  substituteVariables,
  UnitError,
} from "./units.js";

export function catching<In, Out>(parse: (input: In) => Out) {
  return (input: In, context: z.RefinementCtx): Out => {
    try {
      return parse(input);
    } catch (error) {
      if (!(error instanceof UnitError)) throw error;
      context.addIssue({ code: "custom", message: error.message });
      return z.NEVER;
    }
  };
}

const scalar = <T>(parse: (text: string) => T) =>
  z
    .string("Write a single value here.")
    .transform(catching((value: string) => parse(substituteVariables(value))));

const text = scalar((value) => {
  if (value.includes("\0")) throw new UnitError("It holds a NUL character.");
  return value;
});
const size = scalar(parseSize);
const duration = scalar(parseDuration);
const limit = scalar(parseLimit);
const count = scalar(parseCount);
const flag = scalar(parseFlag);

/** A list, or one value that `split` makes into one. */
const listOf = <T extends z.ZodType>(item: T, split = (value: string) => [value]) =>
  z.preprocess(
    catching((value: unknown) => (typeof value === "string" ? split(value) : value)),
    z.array(item, "Write a list here, like [a, b]."),
  );

const byCommas = (value: string) => value.split(",").map((part) => part.trim());
const name = text.pipe(z.string().trim().min(1, "It must not be empty."));
const selectors = listOf(name, byCommas);
const words = listOf(text, splitCommand);
const command = words.refine((argv) => argv.length > 0, "The command is empty.");

const variables = z.preprocess(
  catching((value: unknown) => {
    if (!Array.isArray(value) && typeof value !== "string") return value;
    const entries = [value].flat().map((entry) => {
      const found = typeof entry === "string" && entry.match(/^([^=\s]+)=(.*)$/s);
      if (!found) throw new UnitError("Write each entry as NAME=value.");
      return found.slice(1);
    });
    return Object.fromEntries(entries);
  }),
  z.record(z.string(), text),
);

const budget = (parse: (text: string) => number) =>
  scalar((value) => (/^auto$/i.test(value.trim()) ? "auto" : isOff(value) ? "off" : parse(value))).default(
    "auto",
  );

const section = <Shape extends z.ZodRawShape>(shape: Shape) =>
  z.object(shape, "Write keys and values below it.");

export const modelSchema = section({
  engine: text.optional(),
  program: text.optional(),
  model: text.optional(),
  folder: text.optional(),
  context: count.optional(),
  args: words.default([]),
  cmd: command.optional(),
  cmdStop: command.optional(),
  env: variables.default({}),
  image: scalar(parseImage).optional(),
  driver: scalar(parseDriver).optional(),
  mounts: listOf(scalar(parseMount)).default([]),
  workdir: scalar(parseWorkdir).optional(),
  shmSize: size.optional(),
  user: name.optional(),
  entrypoint: text.optional(),
  network: name.optional(),
  proxy: text.optional(),
  checkEndpoint: text.optional(),
  aliases: listOf(name, byCommas).default([]),
  useModelName: text.optional(),
  gpus: count.pipe(z.number().max(64, "That is more GPUs than any machine has.")).optional(),
  vram: scalar(parseShare).optional(),
  device: selectors.default([]),
  memory: size.optional(),
  cpus: scalar(parseCpus).default(0),
  ttl: duration.default(0),
  linger: duration.default(0),
  drain: duration.optional(),
  startTimeout: duration.prefault("5m"),
  stallTimeout: duration.prefault("30m"),
  killAfter: duration.optional(),
  sleep: flag.default(false),
  pinned: flag.default(false),
  preload: flag.default(false),
  concurrencyLimit: scalar((value) => (isOff(value) ? 0 : parseCount(value))).default(0),
});

export const capsSchema = section({
  gpus: scalar((value) => (isOff(value) ? Infinity : parseGpus(value))).optional(),
  vram: scalar((value) => (isOff(value) ? Infinity : parseSize(value))).optional(),
  sessions: scalar((value) => (isOff(value) ? Infinity : parseCount(value))).optional(),
});

export const sections = {
  users: section({
    admins: listOf(name, byCommas).default([]),
    containers: listOf(name, byCommas).default([]),
    service: name.default("hotdesk"),
    caps: capsSchema.prefault({}),
    capsFor: z
      .record(z.string(), capsSchema, "Write each user as `name:`, with their caps below it.")
      .default({}),
  }),
  gateway: section({
    allowedHosts: listOf(name, byCommas).default([]),
    allowedOrigins: listOf(
      name.pipe(
        z
          .string()
          .regex(
            /^(\*|[\w+.-]+:\/\/[^/]*\/?)$/,
            "Write an origin with its scheme and no path, like http://localhost:3000.",
          ),
      ),
      byCommas,
    ).default([]),
    requireToken: flag.default(false),
    maxBody: size.prefault("100M"),
    maxWaitingBodies: size.prefault("512M"),
    maxWaiting: count.default(1000),
    keepAlive: duration.prefault("15s"),
  }),
  jobs: section({
    memory: size.prefault("1G"),
    cpus: scalar(parseCpus).prefault("1"),
    time: limit.prefault("off"),
    maxTime: limit.prefault("off"),
  }),
  sessions: section({
    idle: limit.prefault("12h"),
    idleWhenWanted: duration.prefault("30m"),
    max: limit.prefault("7d"),
    warn: duration.prefault("10m").transform((ms) => (ms === Infinity ? 0 : ms)),
  }),
  budget: section({ memory: budget(parseSize), cpus: budget(parseCpus) }),
  gpus: section({
    headroom: size.prefault("256M"),
    foreignTolerance: size.prefault("1G"),
    exclude: selectors.default([]),
    modelRoom: z.record(z.string(), size, "Write a card and a size here, like {0: 12G}.").default({}),
    onOverrun: text
      .pipe(z.string().trim().toLowerCase())
      .pipe(z.enum(["warn", "stop"], "Write warn or stop."))
      .default("warn"),
    probeTimeout: limit.prefault("10s"),
  }),
  sharing: section({
    turn: duration.prefault("30s"),
    grace: duration.prefault("5m"),
    patience: duration.prefault("30m"),
    drain: duration.prefault("5m"),
    queueTimeout: duration.prefault("10m"),
    killAfter: duration.prefault("10s"),
  }),
};

export const projectSchema = section({
  minJobs: count.default(0),
  hostShare: scalar(parsePercent).default(100),
});

export const targetSchema = section({
  name: name.optional(),
  on: listOf(name, byCommas).optional(),
  run: command.optional(),
  url: name.optional(),
  headers: z.record(z.string(), text, "Write each header as `Name: value`.").default({}),
  secret: name.optional(),
  timeout: limit.prefault("10s"),
});

const origin = (example: string) =>
  name
    .pipe(z.string().regex(/^https?:\/\/[^/\s@?#]+\/?$/i, `Write it with no path, like ${example}.`))
    .refine(URL.canParse, "That is not a URL.");

const required = (what: string) => z.string(`It has to be given: ${what}.`).pipe(name);

export const fleetSchema = section({
  url: required("where Valkey is, like redis://valkey.example.org:6379").transform(catching(parseValkeyUrl)),
  secret: required("the same on every host, like the output of `openssl rand -hex 32`"),
  name: name.optional(),
  advertise: origin("http://box-1:3375").optional(),
  heartbeat: duration.prefault("15s"),
  expiry: duration.prefault("90s"),
  allowRoot: flag.default(false),
});

const apiKey = text.pipe(z.string().regex(/^[!-~]+$/, "A key is one word of plain ASCII."));

export const fileSchema = z.object(
  {
    listen: listOf(scalar(parseAddress), byCommas)
      .refine((addresses) => addresses.length > 0, "Give at least one address.")
      .prefault("127.0.0.1:3375"),
    apiKeys: listOf(apiKey).default([]),
    control: scalar((value) => (isOff(value) ? "off" : parseAddress(value))).optional(),
    controlUrl: origin("https://gpu.example.org").optional(),
    users: sections.users.prefault({}),
    gateway: sections.gateway.prefault({}),
    jobs: sections.jobs.prefault({}),
    sessions: sections.sessions.prefault({}),
    projects: z
      .record(z.string(), projectSchema, "Write each project as `name:`, with its keys below it.")
      .default({}),
    notify: z
      .preprocess(
        // One target may stand alone, and `off` is none.
        (value) => (typeof value === "string" && isOff(value) ? [] : [value ?? []].flat()),
        z.array(targetSchema),
      )
      .default([]),
    fleet: z.preprocess(
      (value) => (typeof value === "string" && isOff(value) ? undefined : value),
      fleetSchema.optional(),
    ),
    budget: sections.budget.prefault({}),
    gpus: sections.gpus.prefault({}),
    sharing: sections.sharing.prefault({}),
    models: z
      .record(z.string(), modelSchema, "Write each model as `name:`, with its keys below it.")
      .default({}),
  },
  "The file has to be a mapping of keys, such as `models:`.",
);

export type ConfigFile = z.output<typeof fileSchema>;
export type TargetEntry = z.output<typeof targetSchema>;
export type ModelEntry = z.output<typeof modelSchema>;
