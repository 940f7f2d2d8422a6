import { anyOf, busyByMetrics, cardsAskedFor, limitArgs, TORCH_OUT_OF_MEMORY } from "./common.js";
import { ADDRESS_ARGS, type Engine } from "./engine.js";
import { flagValue, unlessGiven } from "./flags.js";
import { weighRepository } from "./sizes/repository.js";
import type { ServerFlags } from "./sizes/repository-estimate.js";
import { repositoryTraits } from "./sizes/repository-facts.js";
import { limitSequences, TOO_FEW_BLOCKS } from "./vllm-hybrid.js";

const FLAGS: ServerFlags = {
  context: ["--max-model-len"],
  fraction: ["--gpu-memory-utilization"],
  cards: ["--tensor-parallel-size", "-tp"],
  copies: [
    ["--pipeline-parallel-size", "-pp"],
    ["--data-parallel-size", "-dp"],
  ],
  needsFullContext: true,
};
/** vLLM's memory fraction does not include its CUDA context. */
const CONTEXT_MIB = 400;
const MOST_OF_A_CARD = 0.9;

export const vllm: Engine = {
  name: "vllm",
  program: "vllm",
  knownBy: /(^|\/)vllm$|^vllm\.entrypoints/,
  takes: "repository",
  ...repositoryTraits(FLAGS.context),
  launch: ({ name, model, context, args }) => ({
    args: ["serve", model, ...ADDRESS_ARGS].concat(
      unlessGiven(args, ["--served-model-name"], name),
      unlessGiven(args, FLAGS.context, context),
    ),
  }),
  servedName: ({ name, args }) => flagValue(args, "--served-model-name") ?? name,
  limit({ cards, size }, { argv }) {
    // vLLM's fraction is of each card's total, and is the same for all.
    const fractions = cards.map(({ grantedMib, totalMib }) => (grantedMib - CONTEXT_MIB) / totalMib);
    const fraction = Math.min(...fractions, size === "whole" ? MOST_OF_A_CARD : 1);
    return { args: limitArgs(argv, FLAGS, fraction, cards.length) };
  },
  prepare: limitSequences,
  sizesItself: true,
  startsAlone: true,
  cardsIn: (argv) => cardsAskedFor(argv, FLAGS),
  weigh: (recipe) => weighRepository(recipe, FLAGS),
  // vLLM's API key guards only /v1, and not the routes that sleep mode adds.
  socketFlag: "--uds",
  keyVariable: "VLLM_API_KEY",
  checkEndpoint: "/health",
  polls: /^\/(ping|load|is_sleeping|is_paused|server_info)$/,
  reserved: /^\/(pause|resume)$/,
  work: { isBusy: busyByMetrics("vllm:num_requests_running", "vllm:num_requests_waiting") },
  sleep: {
    args: ["--enable-sleep-mode"],
    env: { VLLM_SERVER_DEV_MODE: "1" },
    keepsWeights: true,
    sleep: (ask) => ask("POST", "/sleep?level=1"),
    async wake(ask) {
      await ask("POST", "/wake_up");
      // The health check passes even while vLLM sleeps.
      if (JSON.parse(await ask("GET", "/is_sleeping")).is_sleeping) throw new Error("it is still asleep");
    },
    reserved: /^\/(sleep|wake_up|collective_rpc)$/,
  },
  outOfMemory: anyOf(TORCH_OUT_OF_MEMORY, /is less than desired GPU memory utilization/),
  limitTooLow: anyOf(
    /No available memory for the cache blocks|larger than the available KV cache memory/,
    TOO_FEW_BLOCKS.pattern,
  ),
  knownFailures: [
    TOO_FEW_BLOCKS,
    {
      pattern: /Error in memory profiling/,
      advice: "Another process freed GPU memory while vLLM was measuring its own.",
      retry: () => ({}),
    },
    {
      // No index can stand in for the UUID, as an index does not choose among a card's slices.
      pattern: /invalid literal for int\(\) with base 10: '(MIG|GPU)-/,
      advice:
        "This version of vLLM cannot read the UUID that names its GPU, and a MIG slice has no other name. " +
        "Upgrade vLLM, or choose a GPU without MIG with `device`.",
    },
  ],
};
