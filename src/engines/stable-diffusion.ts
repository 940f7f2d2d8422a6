import { readAt } from "../system/read-file.js";
import { tryGet } from "../system/try.js";
import { GGML_OUT_OF_MEMORY } from "./common.js";
import { type Engine, EngineRefusal, HOST, PORT } from "./engine.js";
import { hasFlag, unlessGiven } from "./flags.js";
import { weighFiles } from "./sizes/files.js";

/** `--max-vram` counts only the weights and buffers that sd-server manages, and not the driver's context. */
const CONTEXT_MIB = 512;
/** `--max-vram` takes 0 for no limit, and a negative figure for what to leave free. */
const MIN_BUDGET_GIB = 0.1;
/** Safetensors and GGUF files begin with the names of their tensors. */
const HEADER_BYTES = 2 ** 21;

/** Whether the file has a diffusion transformer and no VAE, as a model that works on pixels does. */
function isBareTransformer(file: string): boolean {
  const header = tryGet(() => readAt(file, 0, HEADER_BYTES).toString("latin1")) ?? "";
  return /(double|single|transformer)_blocks\./.test(header) && !/first_stage_model\.|vae\./.test(header);
}

/** `--diffusion-model` loads no VAE from its file, so a checkpoint that lacks only text encoders is a `--model`. */
function modelFlagFor(file: string, args: string[]): string {
  const hasEncoder = hasFlag(args, "--llm", "--t5xxl", "--clip-l", "--clip-g");
  const isInParts = hasEncoder && (hasFlag(args, "--vae", "--taesd", "--tae") || isBareTransformer(file));
  return isInParts ? "--diffusion-model" : "--model";
}

const budgetGib = (grantedMib: number): number =>
  Math.max(MIN_BUDGET_GIB, Math.floor(((grantedMib - CONTEXT_MIB) * 10) / 1024) / 10);

export const stableDiffusion: Engine = {
  name: "stable-diffusion.cpp",
  program: "sd-server",
  knownBy: /(^|\/)sd-server$/,
  takes: "file",
  hasWebPage: true,
  launch: ({ model, args }) => ({
    args: [modelFlagFor(model, args), model, "--listen-ip", HOST, "--listen-port", PORT, "--eager-load"],
  }),
  limit: ({ cards: [card], size }, { argv }) => ({
    args: card && size === "stated" ? unlessGiven(argv, ["--max-vram"], budgetGib(card.grantedMib)) : [],
  }),
  weigh: (recipe) => weighFiles(recipe, { workingMib: 3072 }),
  describe: () => ({ capabilities: ["image", "image_edit"] }),
  checkEndpoint: "/v1/models",
  polls: /^\/sdcpp\/v1\/(capabilities|jobs\/[^/]+)$/,
  work: {
    submits: /^\/sdcpp\/v1\/(img|vid)_gen$/,
    // sd-server cannot list its jobs, so each is looked up by the ID in its receipt.
    async isBusy(ask, receipts) {
      for (const receipt of receipts) {
        const id = receipt.match(/"id":\s*"?([\w-]+)/)?.[1];
        const job = id && (await ask("GET", `/sdcpp/v1/jobs/${id}`).catch(unlessUnknown));
        if (/"status":\s*"(queued|generating)"/.test(job ?? "")) return true;
        receipts.delete(receipt);
      }
      return false;
    },
  },
  outOfMemory: GGML_OUT_OF_MEMORY,
};

function unlessUnknown(error: unknown): undefined {
  if (!(error instanceof EngineRefusal && error.status < 500)) throw error;
}
