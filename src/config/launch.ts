/** A model's command: as it is written, or as its engine builds it. */

import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { plural } from "../common/format.js";
import type { ContainerOptions } from "../core/index.js";
import { parseHubName } from "../downloads/hub-name.js";
import { type Engine, type LaunchChoices, PORT } from "../engines/engine.js";
import { allWordsOf, hasFlag } from "../engines/flags.js";
import { sizingEngineOf } from "../engines/index.js";
import type { Recipe } from "../engines/recipe.js";
import { expandHome } from "../system/home.js";
import { shellSyntaxWarnings } from "./command.js";
import { containerOf, contradictionIn } from "./container.js";
import type { ModelFindings } from "./findings.js";
import type { ModelEntry } from "./model-schema.js";

export type ModelCommand = Pick<
  Recipe,
  "argv" | "statedArgs" | "env" | "cwd" | "files" | "model" | "useModelName" | "isWritten"
> & {
  /** Builds the command with other choices, unless it is a `cmd`. */
  rebuild?: (choices: LaunchChoices) => Pick<Recipe, "argv" | "env" | "files" | "model">;
};

const LEAST_USEFUL_CONTEXT = 256;

const NEEDS = {
  file: "the path of its weights",
  repository: "its folder, or its name on the hub",
  tag: "its tag",
};

export function writtenLaunch(
  entry: ModelEntry,
  engine: Engine | undefined,
  configFolder: string,
  notes: ModelFindings,
): ModelCommand {
  const argv = entry.cmd ?? [];
  const usesModel = engine?.takes === "tag";
  for (const key of ["program", "model", "context", "args"] as const) {
    if (`${entry[key] ?? ""}` !== "" && !(key === "model" && usesModel))
      notes.warn(key, "It has no effect beside cmd, which runs as written.");
  }
  const [program = ""] = argv;
  if (/^\w+=/.test(program))
    notes.refuse("cmd", `No shell runs the command, so move ${program.split("=")[0]} to env.`);
  for (const warning of shellSyntaxWarnings(argv)) notes.warn("cmd", warning);
  const sleep = entry.sleep ? engine?.sleep : undefined;
  const lacking = sleep?.args?.filter((flag) => !hasFlag(allWordsOf(argv), flag)) ?? [];
  if (lacking.length > 0)
    notes.warn("cmd", `To sleep and wake, ${engine?.name} needs ${lacking.join(" and ")}.`);
  const model = (usesModel && entry.model) || null;
  const cwd = entry.folder === undefined ? process.cwd() : resolve(configFolder, expandHome(entry.folder));
  return {
    argv,
    statedArgs: argv,
    model,
    env: sleep?.env ?? {},
    cwd,
    files: [],
    useModelName: model,
    isWritten: true,
  };
}

export function builtLaunch(
  name: string,
  entry: ModelEntry,
  engine: Engine | undefined,
  configFolder: string,
  notes: ModelFindings,
): ModelCommand {
  const folder = resolve(configFolder, expandHome(entry.folder ?? "."));
  const args = entry.args.map((word) => expandHome(word));
  const base = { env: {}, cwd: folder, statedArgs: args, isWritten: false };
  const nothing = { ...base, argv: [PORT], files: [], model: null, useModelName: null };
  const advice = /gguf/i.test(entry.model ?? "") ? " For a GGUF model, add `engine: llama.cpp`." : "";
  if (entry.engine === undefined) notes.error(null, `It needs a cmd, or an engine and a model.${advice}`);
  const own = entry.args.find((word) => /^--(port|host|listen(-ip|-port)?|cuda-device)(=|$)/.test(word));
  if (own)
    notes.error(
      "args",
      `hotdesk sets ${own.split("=")[0]} itself. For a fixed address, write a cmd and a proxy.`,
    );
  if (!engine) return nothing;
  if (engine.takes !== "nothing" && entry.model === undefined) {
    notes.error(null, `It needs a model: ${NEEDS[engine.takes]}.`);
    return nothing;
  }
  if (engine.takes === "nothing" && entry.model !== undefined)
    notes.warn("model", `${engine.name} takes no model. Set folder to the folder of its checkout.`);

  const named = modelOf(engine, entry.model ?? "", folder);
  const context = entry.context === "auto" ? undefined : entry.context;
  if (context && context < LEAST_USEFUL_CONTEXT)
    notes.warn("context", `That is ${plural(context, "token")}. For thousands, write ${context}k.`);
  const options = { name, model: named.model, folder, context, program: entry.program, args };
  const sleep = entry.sleep ? engine.sleep : undefined;
  const program = expandHome(
    entry.program ?? (typeof engine.program === "string" ? engine.program : engine.program(folder)),
  );
  const sleepArgs = sleep?.args?.filter((flag) => !hasFlag(args, flag)) ?? [];
  const rebuild = (choices: LaunchChoices) => {
    const { downloaded } = choices;
    const { model, files } = downloaded
      ? { model: downloaded.model, files: [downloaded.model, downloaded.projector ?? []].flat() }
      : named;
    const built = engine.launch({ ...options, ...choices, model, context: choices.context ?? context });
    const argv = [program, ...(built.args ?? []), ...sleepArgs, ...args];
    return { argv, env: { ...built.env, ...sleep?.env }, files, model: model || null };
  };
  return { ...base, ...rebuild({}), useModelName: engine.servedName?.(options) ?? null, rebuild };
}

function modelOf(engine: Engine, given: string, folder: string) {
  const { takes, checkout } = engine;
  if (takes === "nothing") return { model: "", files: checkout ? [join(folder, checkout)] : [] };
  const path = resolve(folder, expandHome(given));
  const isOnHub =
    takes === "file"
      ? engine.downloads && parseHubName(given) && !/\.gguf$/i.test(given)
      : !/^[./~]/.test(given);
  const isPath = takes !== "tag" && (!isOnHub || existsSync(path));
  return isPath ? { model: path, files: [path] } : { model: given, files: [] };
}

/** The repository that the model is in, if hotdesk can download it. A container has a cache of its own. */
export function hubFilesOf(recipe: Recipe): Recipe["hub"] {
  const engine = sizingEngineOf(recipe);
  const isGguf = engine?.takes === "file";
  const isRequired = isGguf && recipe.model !== null && recipe.files.length === 0;
  const isOutside = recipe.container !== undefined || recipe.spec.mayRunOutside;
  const named = isRequired
    ? { name: `${recipe.model}`, file: undefined }
    : isOutside
      ? undefined
      : engine?.downloads?.(recipe);
  const parsed = named && parseHubName(named.name);
  return parsed ? { ...parsed, file: named.file, format: isGguf ? "gguf" : "safetensors", isRequired } : null;
}

export function containerOfModel(
  entry: ModelEntry,
  engine: Engine | undefined,
  { cwd, files, isWritten }: ModelCommand,
  configFolder: string,
  notes: ModelFindings,
): ContainerOptions | undefined {
  const contradiction = contradictionIn(entry);
  if (contradiction) notes[contradiction[0] === "driver" ? "error" : "warn"](...contradiction);
  const folder = entry.folder !== undefined || engine?.checkout ? cwd : undefined;
  // An engine builds a whole command, so the image's entrypoint must not go before it.
  const entrypoint = entry.entrypoint ?? (isWritten ? undefined : "");
  const container = containerOf({ ...entry, entrypoint }, { base: configFolder, folder, files });
  if (container?.mounts.length === 0 && !isWritten && engine?.takes !== "nothing")
    notes.warn(
      "image",
      "Its container is new at each launch, and has no model in it. List the engine's cache under mounts.",
    );
  return container;
}
