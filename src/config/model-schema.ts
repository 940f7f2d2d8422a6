/** The keys of one model. The manual's tables and the JSON Schema are made from these. */
import { z } from "zod";
import { DRIVERS, RUNTIMES } from "../core/index.js";
import { ENGINES } from "../engines/index.js";
import { parseDriver, parseImage, parseMount, parseWorkdir } from "./container-units.js";
import { parseContext, parseCount, parseShare } from "./units.js";
import {
  apiKey,
  command,
  count,
  cpus,
  duration,
  flag,
  listOf,
  name,
  names,
  orOff,
  scalar,
  section,
  size,
  text,
  variables,
  words,
} from "./values.js";

const whatToRun = {
  engine: text
    .meta({ examples: [...ENGINES.keys()] })
    .optional()
    .describe(
      "The name of a known engine, for which hotdesk builds the command. If you also give `cmd`, hotdesk runs that as written, and still checks its health, watches its activity and puts it to sleep as that engine.",
    ),
  model: text
    .optional()
    .describe(
      "The model that the engine loads: a path, or `OWNER/REPO[:QUANT]` on Hugging Face. Relative paths here and in `args` start from `folder`.",
    ),
  folder: text
    .optional()
    .describe(
      "The working directory. The default is the config file's folder, or the daemon's working directory for a `cmd`.",
    ),
  context: scalar(parseContext, ["auto", "32k"])
    .optional()
    .describe(
      "The context length in tokens, such as `32768` or `32k`. The default, `auto`, is the model's full length, or as much as fits.",
    ),
  args: words.default([]).describe("Extra arguments for the engine."),
  program: text.optional().describe("The path of the engine's executable, if it is not on the PATH."),
  cmd: command
    .optional()
    .describe("The command that starts any HTTP server, as a string or a list of arguments."),
  env: variables
    .default({})
    .describe("Environment variables to add to the daemon's own, as a mapping or a list of `NAME=value`."),
  proxy: text
    .optional()
    .describe(
      "The URL where the server listens, if it is not `http://localhost:${PORT}`. Models that share a fixed port never run at the same time.",
    ),
  checkEndpoint: text
    .optional()
    .describe(
      "The health check path, which returns 200 when the server is ready. The default is `/health`, or the engine's own path. With `none`, an open port counts as ready.",
    ),
  cmdStop: command
    .optional()
    .describe(
      "A command that stops the server, run instead of sending SIGTERM. `${PID}` is the pid of the server's command.",
    ),
  killAfter: duration
    .optional()
    .describe(
      "How long to wait after SIGTERM or `cmdStop` before sending SIGKILL. Overrides `sharing.killAfter`.",
    ),
  startTimeout: duration.prefault("5m").describe("How long loading may go without progress before it fails."),
};

const container = {
  image: scalar(parseImage).optional().describe("Runs the model in a container from this image."),
  driver: scalar(parseDriver, [...DRIVERS])
    .optional()
    .describe(
      `The container runtime. The default is the first of ${RUNTIMES.map((one) => `\`${one}\``).join(" and ")} that this user can reach.`,
    ),
  mounts: listOf(scalar(parseMount))
    .default([])
    .describe("More folders to mount, as `SOURCE` or `SOURCE:TARGET`. Add `:ro` for read-only."),
  workdir: scalar(parseWorkdir)
    .optional()
    .describe(
      "The working directory in the container. The default is the mounted folder, or else the image's own.",
    ),
  shmSize: size
    .optional()
    .describe(
      "The size of `/dev/shm`. The default is half of the machine's memory. The part in use counts as the container's memory.",
    ),
  user: name.optional().describe("The user to run as, `root` or `UID:GID`. The default is you."),
  entrypoint: text.optional().describe('Overrides the image\'s entrypoint. Use `""` for none.'),
  network: name
    .optional()
    .describe(
      "The container's network. The default is `host`, if the runtime shares this machine's network.",
    ),
};

const whatItNeeds = {
  vram: scalar(parseShare, ["8G", "50%"])
    .optional()
    .describe(
      "The GPU memory needed on each GPU: a size, or a percentage such as `50%` of what hotdesk can give out there. By default hotdesk estimates or measures it.",
    ),
  gpus: count
    .pipe(z.number().max(64, "That is more GPUs than any machine has."))
    .optional()
    .describe(
      "The number of GPUs. The default is the fewest that fit the model. Without `vram`, the model gets whole GPUs. With `0`, it runs on the CPU and sees no GPU.",
    ),
  device: names
    .default([])
    .describe(
      "The GPUs to use, by index, UUID or name. `[0, 1]` means both GPUs, or either one if you add `gpus: 1`.",
    ),
  memory: size
    .optional()
    .describe(
      "The host memory needed. By default hotdesk estimates or measures it. It is enforced as a limit only in a container.",
    ),
  cpus: cpus
    .prefault("0")
    .describe("The number of CPUs needed. It is enforced as a limit only in a container."),
};

const howItIsServed = {
  aliases: names.default([]).describe("Other names that clients may use for the model."),
  useModelName: text
    .optional()
    .describe("The model name to put into forwarded requests, for a server that checks the name."),
  concurrencyLimit: orOff(parseCount, 0)
    .prefault("off")
    .describe("How many requests the model gets at once. Further requests wait in order."),
  ttl: duration
    .prefault("off")
    .describe(
      "Unloads the model after it has been idle for this long, even if it is pinned. `0` means `off`.",
    ),
  stallTimeout: duration
    .prefault("30m")
    .describe(
      "How long the model may make no progress on any request before hotdesk treats it as hung and quarantines it.",
    ),
  linger: duration
    .prefault("0")
    .describe(
      "How long the model stays loaded after its last request, even though another model is waiting for its memory.",
    ),
  drain: duration
    .optional()
    .describe(
      "How long requests in flight may take to finish when the model has to stop. Overrides `sharing.drain`.",
    ),
  sleep: flag.describe(
    "Puts the model to sleep instead of stopping it, with the engine's own sleep mode or else by parking.",
  ),
  fallback: name
    .meta({ examples: ["cpu", "off"] })
    .optional()
    .describe(
      "What answers requests when the model cannot get GPU memory: `cpu`, another model's name, or `off`. The default is `cpu` for llama.cpp and Ollama, if the host has enough memory.",
    ),
  pinned: flag.describe(
    "Protects the model from eviction, except by `hotdesk pause` and `--on-conflict replace`. You can still stop it.",
  ),
  preload: flag.describe(
    "Loads the model at start-up. After an eviction, a crash, a config edit or a pause, hotdesk loads it again when memory is free.",
  ),
};

const remote = {
  url: name
    .refine(
      (url) => /^https?:\/\/[^@?#]+$/i.test(url) && URL.canParse(url),
      "Write it like https://api.example.org/v1, and the key as apiKey.",
    )
    .optional()
    .describe(
      "Makes this a remote model, which uses no local resources. hotdesk forwards its requests to this base URL, with the name given in `model`.",
    ),
  apiKey: apiKey.optional().describe("The API key to send to `url`."),
};

export const modelSchema = section({
  ...whatToRun,
  ...container,
  ...whatItNeeds,
  ...howItIsServed,
  ...remote,
});

/** The keys that mean the same to every engine. */
export const defaultsSchema = modelSchema.pick({
  context: true,
  env: true,
  killAfter: true,
  startTimeout: true,
  device: true,
  concurrencyLimit: true,
  ttl: true,
  stallTimeout: true,
  linger: true,
  drain: true,
  sleep: true,
  fallback: true,
});

export type ModelEntry = z.output<typeof modelSchema>;
