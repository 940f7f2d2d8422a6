import { GGML_OUT_OF_MEMORY } from "./common.js";
import { type Engine, HOST, PORT } from "./engine.js";
import { allWordsOf, unlessGiven } from "./flags.js";
import { namesCards } from "./sizes/llama-flags.js";

/** Left to itself, llama-server sizes its context to fill the card, which no lease can account for. */
export const DEFAULT_CONTEXT = 8192;

/** It moves layers to the CPU until this much stays free. By default that is more than a neighbour may leave. */
const MARGIN_MIB = 256;

export const llamaCpp: Engine = {
  name: "llama.cpp",
  program: "llama-server",
  knownBy: /(^|\/)llama-server$/,
  takes: "file",
  launch: ({ name, model, context, args }) => ({
    args: [
      ...["--model", model, "--host", HOST, "--port", PORT],
      ...unlessGiven(args, ["--alias", "-a"], name),
      ...unlessGiven(args, ["--ctx-size", "-c"], context ?? DEFAULT_CONTEXT),
    ],
  }),
  // As variables, which a flag overrides and an older build ignores.
  limit({ cards, size }, { argv, env }) {
    if (size === "whole" || namesCards(allWordsOf(argv), env)) return {};
    const split = cards.map(({ grantedMib }) => grantedMib).join();
    return {
      env: {
        LLAMA_ARG_FIT_TARGET: `${MARGIN_MIB}`,
        ...(cards.length > 1 && { LLAMA_ARG_TENSOR_SPLIT: split }),
      },
    };
  },
  // It takes a host that ends in .sock for a path.
  socketFlag: "--host",
  keyVariable: "LLAMA_API_KEY",
  checkEndpoint: "/health",
  polls: /^\/lora-adapters$/,
  work: { isBusy: async (ask) => /"is_processing":\s*true/.test(await ask("GET", "/slots")) },
  outOfMemory: GGML_OUT_OF_MEMORY,
};
