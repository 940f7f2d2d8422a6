import { GGML_OUT_OF_MEMORY } from "./common.js";
import { type Engine, EngineRefusal, HOST, PORT } from "./engine.js";
import { hasFlag, unlessGiven } from "./flags.js";
import { weighFiles } from "./sizes/files.js";

export const stableDiffusion: Engine = {
  name: "stable-diffusion.cpp",
  program: "sd-server",
  knownBy: /(^|\/)sd-server$/,
  takes: "file",
  launch: ({ model, args }) => ({
    args: [
      // A model that comes in parts has its text encoders in files of their own.
      ...[hasFlag(args, "--llm", "--t5xxl", "--clip-l") ? "--diffusion-model" : "--model", model],
      ...["--listen-ip", HOST, "--listen-port", PORT, "--eager-load"],
    ],
  }),
  limit: ({ cards: [card], size }, { argv }) => ({
    args: unlessGiven(
      argv,
      ["--max-vram"],
      card && size === "stated" ? Math.floor(card.grantedMib / 102.4) / 10 : undefined,
    ),
  }),
  weigh: (recipe) => weighFiles(recipe, { workingMib: 3072 }),
  checkEndpoint: "/v1/models",
  polls: /^\/sdcpp\/v1\/(capabilities|jobs\/[^/]+)$/,
  work: {
    submits: /^\/sdcpp\/v1\/(img|vid)_gen$/,
    // It cannot list its jobs, so each is asked after by the ID in its receipt.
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
