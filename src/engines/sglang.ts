import {
  anyOf,
  busyByMetrics,
  cardsAskedFor,
  pythonIn,
  serverLimits,
  TORCH_OUT_OF_MEMORY,
} from "./common.js";
import { type Engine, HOST, PORT } from "./engine.js";
import { flagValue, unlessGiven } from "./flags.js";
import { type ServerFlags, weighRepository } from "./sizes/repository.js";

const FLAGS: ServerFlags = {
  context: ["--context-length"],
  fraction: ["--mem-fraction-static"],
  cards: ["--tp", "--tp-size", "--tensor-parallel-size"],
  copies: [
    ["--pp-size", "--pipeline-parallel-size"],
    ["--dp", "--dp-size", "--data-parallel-size"],
  ],
  needsFullContext: false,
};
/** Activations and CUDA graphs come on top of its fraction. */
const ON_TOP_MIB = 2048;

/** Or each health check would generate a token, and take a second. */
const PASSIVE_HEALTH = { SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION: "false" };

export const sglang: Engine = {
  name: "sglang",
  program: pythonIn,
  knownBy: /(^|\/)sglang$|^sglang\.launch_server$/,
  takes: "repository",
  launch: ({ name, model, context, args }) => ({
    args: [
      ...["-m", "sglang.launch_server", "--model-path", model, "--host", HOST, "--port", PORT],
      ...unlessGiven(args, ["--served-model-name"], name),
      ...unlessGiven(args, FLAGS.context, context),
      "--enable-metrics",
    ],
    env: PASSIVE_HEALTH,
  }),
  servedName: ({ name, args }) => flagValue(args, "--served-model-name") ?? name,
  limit({ cards }, { argv }) {
    // Its fraction is of what is free, on the card where that is least.
    const grantedMib = Math.min(...cards.map((card) => card.grantedMib));
    const freeMib = Math.min(...cards.map((card) => card.freeMib));
    const fraction = (grantedMib - Math.min(ON_TOP_MIB, grantedMib / 4)) / Math.max(freeMib, grantedMib);
    return serverLimits(argv, FLAGS, fraction, cards.length);
  },
  sizesItself: true,
  startsAlone: true,
  cardsIn: (argv) => cardsAskedFor(argv, FLAGS),
  weigh: (recipe) => weighRepository(recipe, FLAGS),
  keyFileFlag: "--config",
  checkEndpoint: "/health",
  polls: /^\/((get_)?(model|server)_info|get_load|v1\/loads)$/,
  work: {
    // The gauges are for builds that lack the route.
    async isBusy(ask, receipts) {
      const counts = (await ask("GET", "/v1/loads").catch(() => "")).match(
        /(?<="num_(running|waiting)_reqs":\s*)\d+/g,
      );
      return (
        counts?.some((count) => count !== "0") ??
        busyByMetrics("sglang:num_running_reqs", "sglang:num_queue_reqs")(ask, receipts)
      );
    },
  },
  sleep: {
    // Without the second, it wakes with garbage for weights.
    args: ["--enable-memory-saver", "--enable-weights-cpu-backup"],
    env: PASSIVE_HEALTH,
    keepsWeights: true,
    sleep: (ask) => ask("POST", "/release_memory_occupation", {}),
    wake: (ask) => ask("POST", "/resume_memory_occupation", {}),
    reserved: /^\/(release|resume)_memory_occupation$/,
  },
  outOfMemory: anyOf(TORCH_OUT_OF_MEMORY, /The memory capacity is unbalanced/),
  limitTooLow: /Not enough memory\. Please try/i,
};
