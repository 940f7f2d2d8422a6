/** `hotdesk init`: a first config, from what is on this machine. */
import { lstatSync, mkdirSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, resolve } from "node:path";
import { Document, visit } from "yaml";
import { refuse } from "../../client/errors.js";
import { formatList, formatMib, plural, shellWord } from "../../common/format.js";
import { messageOf } from "../../common/problem.js";
import { findConfigFile, loadConfig } from "../../config/config.js";
import { type FoundModel, findModelsIn, findUsualModels, installedEngines } from "../../config/discovery.js";
import { labelOf } from "../../core/index.js";
import { weigh } from "../../engines/sizes/weights.js";
import { readGpus } from "../../hardware/gpus.js";
import { SystemTools } from "../../hardware/tools.js";
import { expandHome } from "../../system/home.js";
import { print, printable } from "../output/print.js";

const FOR_EDITORS = `# yaml-language-server: $schema=${new URL("../../docs/hotdesk.schema.json", import.meta.url)}`;

const EXAMPLE = `  # chat:
  #   engine: llama.cpp
  #   model: ~/models/chat.gguf
`;

const SETTINGS = `
# A model may also have:
#   context: 32k       in tokens; by default as many as fit, up to 64k
#   aliases: [gpt-4o]  other names that requests may use
#   ttl: 15m           unload when idle; by default it stays until its memory is needed
#   vram: 8G           in place of the estimate

# Other machines and containers need an address that they can reach, and a key:
# listen: 0.0.0.0:3375
# apiKeys: [choose-a-key]
`;

function modelsText(models: Map<string, FoundModel>): string {
  if (models.size === 0) return `models:\n${EXAMPLE}`;
  const short = (path: string) =>
    path.startsWith(`${homedir()}/`) ? `~${path.slice(homedir().length)}` : path;
  const entries = [...models].map(
    ([name, found]) => [name, { ...found, model: short(found.model), args: found.args?.map(short) }] as const,
  );
  const document = new Document({ models: new Map(entries) });
  visit(document, { Seq: (_, node) => void Object.assign(node, { flow: true }) });
  return document.toString({ lineWidth: 0, flowCollectionPadding: false });
}

export async function init(folders: string[], options: { config?: string; json?: boolean }): Promise<void> {
  const file = findConfigFile(options.config).file ?? resolve("hotdesk.yaml");
  const exists = (): never =>
    refuse(
      `There is a config already, at ${file}, and it was not changed.`,
      "Edit that file, or write another with --config FILE.",
    );
  if (lstatSync(file, { throwIfNoEntry: false })) exists();

  const { devices, faults } = await readGpus(new SystemTools());
  const engines = installedEngines();
  const models = findUsualModels(
    new Map(folders.flatMap((folder) => [...findModelsIn(resolve(expandHome(folder)))])),
  );
  const gpus = devices
    .filter(({ namedOnly }) => !namedOnly)
    .map((one) => `${labelOf(one)}: ${one.name}${one.totalMib ? `, ${formatMib(one.totalMib)}` : ""}`);
  const hardware = [...gpus, ...faults.map(({ message }) => message)];
  const found = [
    ...(hardware.length > 0 ? hardware : ["No GPU: models run on the CPU."]),
    `Engines on the PATH: ${formatList(engines) || "none"}`,
  ];
  const header = [
    "hotdesk's config. Edits apply while it runs, and `hotdesk check` shows each model's size.",
    ...found,
  ];
  const text = `${FOR_EDITORS}\n${header.map((line) => `# ${printable(line).replaceAll("\n", " ")}\n`).join("")}\n${modelsText(models)}${SETTINGS}`;
  try {
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, text, { flag: "wx" });
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "EEXIST") exists();
    refuse(`Cannot write ${file}: ${messageOf(error)}.`, "Choose another place with --config FILE.");
  }

  const lacksLlama =
    !engines.includes("llama.cpp") && [...models.values()].some(({ engine }) => engine === "llama.cpp");
  const flag = options.config ? ` --config ${shellWord(options.config)}` : "";
  print(options, { file, gpus, engines, models: [...models.keys()] }, () =>
    [
      ...found,
      `Wrote ${file}, with ${plural(models.size, "model")}${models.size > 0 ? `: ${[...models.keys()].join(", ")}` : ". List yours in it"}.`,
      ...loadConfig({ file }).recipes.flatMap(
        (recipe) => weigh(recipe).damage?.cause.concat(", so it will not load.") ?? [],
      ),
      ...(lacksLlama ? ["Its GGUF models need llama-server, from llama.cpp, on the PATH."] : []),
      `See their sizes with \`hotdesk check${flag}\`, and start with \`hotdesk serve${flag}\`.`,
    ].join("\n"),
  );
}
