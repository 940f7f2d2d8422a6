/** Commands that fetch and delete models and llama.cpp. Their parts load only when they are used. */
import { type Command, Option } from "commander";
import { BUILD_KINDS } from "../../downloads/llama-builds.js";
import type { EngineFlags } from "../downloads/engine.js";
import { addCommand, daemon, type JsonFlag, reportingCommands } from "./options.js";

export const withEngineConsent = (command: Command): Command =>
  command.option("-y, --yes", "download llama.cpp without asking, if llama-server is not installed");

export function addDownloadCommands(program: Command): void {
  const add = reportingCommands(program);

  withEngineConsent(
    add("pull <name>", "download a GGUF model from Hugging Face, named as OWNER/REPO[:QUANT], and serve it", [
      "pull ggml-org/gemma-3-1b-it-GGUF",
      "pull unsloth/Qwen3-8B-GGUF:Q4_K_M --yes",
    ]),
  ).action(async (name: string, options: JsonFlag & { yes?: boolean }) =>
    (await import("../downloads/pull.js")).pull(daemon(), name, options),
  );

  add("remove <model>", "unload a pulled model and delete its files", [
    "remove unsloth/Qwen3-8B-GGUF:Q4_K_M",
  ]).action(async (name: string, options: JsonFlag) =>
    (await import("../downloads/remove.js")).remove(daemon(), name, options),
  );

  const engine = addCommand(program, "engine", "download, update or remove hotdesk's own copy of llama.cpp", [
    "engine fetch",
  ]);
  const addToEngine = (usage: string, description: string, examples: string[]) =>
    reportingCommands(engine)(usage, description, examples).option(
      "--system",
      "act on the system-wide daemon's copy, which needs root (default: if such a daemon is installed)",
    );
  addToEngine("fetch", "download the latest llama.cpp release for this machine, or update to it", [
    "engine fetch",
    "engine fetch --build vulkan",
  ])
    .addOption(
      new Option("--build <kind>", "the build to download (default: the best one that works here)").choices(
        BUILD_KINDS,
      ),
    )
    .action(async (options: EngineFlags) =>
      (await import("../downloads/engine.js")).fetchCommand(daemon(), options),
    );
  addToEngine("remove", "delete the copy of llama.cpp that hotdesk downloaded", ["engine remove"]).action(
    async (options: EngineFlags) => (await import("../downloads/engine.js")).removeCommand(daemon(), options),
  );
}
