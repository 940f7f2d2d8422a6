import { basename } from "node:path";
import { clamp } from "../common/numbers.js";
import { GGML_OUT_OF_MEMORY } from "./common.js";
import { ADDRESS_ARGS, type Engine } from "./engine.js";
import { allWordsOf, hasFlag, unlessGiven } from "./flags.js";
import { CHECKPOINT_FLAGS, namesCards, PROMPT_CACHE_FLAGS } from "./sizes/llama-flags.js";

/** Left to itself, llama-server sizes its context to fill the card, which no lease can account for. */
export const DEFAULT_CONTEXT = 8192;

/** llama-server moves layers to the CPU until this much stays free. Its default is more than a neighbour may leave. */
export const FIT_MARGIN_MIB = 256;

/** llama-server's own defaults, which hotdesk only ever lowers. */
const [MOST_PROMPT_CACHE_MIB, MOST_CHECKPOINTS] = [8192, 32];
/** llama-server makes two near the end of each prompt. Without them, each turn of a chat may read the whole prompt again. */
const FEWEST_CHECKPOINTS = 2;

export const llamaCpp: Engine = {
  name: "llama.cpp",
  program: "llama-server",
  knownBy: /(^|\/)(llama-server|llama server?)$/,
  takes: "file",
  launch: ({ name, model, context, args, program = "" }) => ({
    args: [
      // `llama` is all of llama.cpp's tools in one program.
      ...(basename(program) === "llama" ? ["serve"] : []),
      "--model",
      model,
      ...ADDRESS_ARGS,
      ...unlessGiven(args, ["--alias", "-a"], name),
      ...unlessGiven(args, ["--ctx-size", "-c"], context ?? DEFAULT_CONTEXT),
    ],
  }),
  // Uses variables, which a flag overrides and an older build ignores.
  limit({ cards, size }, { argv, env }) {
    if (size === "whole" || namesCards(allWordsOf(argv), env)) return {};
    const split = cards.length > 1 && { LLAMA_ARG_TENSOR_SPLIT: cards.map((card) => card.grantedMib).join() };
    return { env: { LLAMA_ARG_FIT_TARGET: `${FIT_MARGIN_MIB}`, ...split } };
  },
  // Half is for the prompt cache, and half for the checkpoints of a sliding-window or recurrent model.
  limitHostCaches(spareMib, { argv }, estimate) {
    const words = allWordsOf(argv);
    const halfMib = Math.floor(spareMib / 2);
    const env: Record<string, string> = {};
    if (!hasFlag(words, ...PROMPT_CACHE_FLAGS))
      env.LLAMA_ARG_CACHE_RAM = `${Math.min(halfMib, MOST_PROMPT_CACHE_MIB)}`;
    if (estimate?.checkpointMib && !hasFlag(words, ...CHECKPOINT_FLAGS)) {
      const fitting = Math.floor(halfMib / estimate.checkpointMib);
      env.LLAMA_ARG_CTX_CHECKPOINTS = `${clamp(fitting, FEWEST_CHECKPOINTS, MOST_CHECKPOINTS)}`;
    }
    return env;
  },
  // llama-server takes a host that ends in .sock for a path.
  socketFlag: "--host",
  keyVariable: "LLAMA_API_KEY",
  checkEndpoint: "/health",
  polls: /^\/lora-adapters$/,
  work: { isBusy: async (ask) => /"is_processing":\s*true/.test(await ask("GET", "/slots")) },
  outOfMemory: GGML_OUT_OF_MEMORY,
};
