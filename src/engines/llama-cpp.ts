import { GGML_OUT_OF_MEMORY } from "./common.js";
import { type Engine, HOST, PORT } from "./engine.js";
import { allWordsOf, unlessGiven } from "./flags.js";
import { namesCards } from "./sizes/llama-flags.js";

/** Left to itself, llama-server sizes its context to fill the card, which no lease can account for. */
export const DEFAULT_CONTEXT = 8192;

export const llamaCpp: Engine = {
  name: "llama.cpp",
  program: "llama-server",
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
    // It moves layers to the CPU until this much stays free. Our own guess is no reason for that.
    const margins = cards.map(({ freeMib, grantedMib, spareMib }) =>
      Math.max(0, freeMib - grantedMib - (size === "stated" ? 0 : spareMib)),
    );
    const split = cards.map(({ grantedMib }) => grantedMib).join();
    return {
      env: {
        LLAMA_ARG_FIT_TARGET: margins.join(),
        ...(cards.length > 1 && { LLAMA_ARG_TENSOR_SPLIT: split }),
      },
    };
  },
  checkEndpoint: "/health",
  polls: /^\/lora-adapters$/,
  work: { isBusy: async (ask) => /"is_processing":\s*true/.test(await ask("GET", "/slots")) },
  outOfMemory: GGML_OUT_OF_MEMORY,
};
