import { basename } from "node:path";
import { clamp } from "../common/numbers.js";
import { tryGet } from "../system/try.js";
import { capabilitiesWhere, type ModelFacts, NO_FACTS } from "./capabilities.js";
import { GGML_OUT_OF_MEMORY } from "./common.js";
import { LEAST_CONTEXT, mostGgufContext } from "./context.js";
import { ADDRESS_ARGS, type Engine, type EngineCommand } from "./engine.js";
import { allWordsOf, flagNumber, flagValue, hasFlag, unlessGiven } from "./flags.js";
import { ggufFacts } from "./sizes/gguf-facts.js";
import {
  CHECKPOINT_FLAGS,
  ggufFilesOf,
  llamaFlagsOf,
  namesCards,
  PROMPT_CACHE_FLAGS,
} from "./sizes/llama-flags.js";

const CONTEXT_FLAGS = ["--ctx-size", "-c"];
const THREAD_FLAGS = ["-t", "--threads", "-tb", "--threads-batch"];
const EMBEDDING_FLAGS = ["--embeddings", "--embedding"];
const RERANK_FLAGS = ["--rerank", "--reranking"];

/** llama-server moves layers to the CPU until this much stays free. Its default is more than a neighbour may leave. */
export const FIT_MARGIN_MIB = 256;

/** llama-server's own defaults, which hotdesk only ever lowers. */
const [MOST_PROMPT_CACHE_MIB, MOST_CHECKPOINTS] = [8192, 32];
/** llama-server makes two near the end of each prompt. Without them, each turn of a chat may read the whole prompt again. */
const FEWEST_CHECKPOINTS = 2;

/**
 * llama-server has to be told that a model gives vectors or scores. Most such models compute a text in one batch, and
 * a longer text is refused, so the batch has to be as large as the context.
 */
function poolingArgs(args: string[], { capabilities, pooling }: ModelFacts, context: number): string[] {
  if (pooling === null) return [];
  const role = capabilities.includes("rerank") ? "--rerank" : "--embeddings";
  const batch = pooling === "in parts" ? undefined : flagNumber(args, ...CONTEXT_FLAGS) || context;
  return [
    ...(hasFlag(args, ...EMBEDDING_FLAGS, ...RERANK_FLAGS) ? [] : [role]),
    ...unlessGiven(args, ["--batch-size", "-b"], batch),
    ...unlessGiven(args, ["--ubatch-size", "-ub"], batch),
  ];
}

/** The flags override the pooling that the file states. */
function poolingOf(argv: string[], { pooling }: ModelFacts): ModelFacts["pooling"] {
  if (pooling === "encoder" || (pooling === null && !hasFlag(argv, ...EMBEDDING_FLAGS, ...RERANK_FLAGS)))
    return pooling;
  const stated = hasFlag(argv, ...RERANK_FLAGS) ? "rank" : flagValue(argv, "--pooling");
  return stated === undefined ? (pooling ?? "decoder") : stated === "last" ? "in parts" : "decoder";
}

function describe(command: EngineCommand): Partial<ModelFacts> {
  const argv = allWordsOf(command.argv);
  const { model, others } = ggufFilesOf(command, true);
  const facts = (model && tryGet(() => ggufFacts({ model, others }))) || NO_FACTS;
  const { context, streams } = llamaFlagsOf(argv, command.env);
  const stated = capabilitiesWhere({
    embedding: hasFlag(argv, ...EMBEDDING_FLAGS),
    rerank: hasFlag(argv, ...RERANK_FLAGS),
  });
  return {
    ...facts,
    // With no context, llama-server takes what fits. It gives no request more than the model was trained for.
    context: context > 0 ? Math.min(Math.floor(context / streams), facts.trainedContext ?? Infinity) : null,
    pooling: poolingOf(argv, facts),
    capabilities: stated.includes("rerank") ? ["rerank"] : [...new Set([...facts.capabilities, ...stated])],
  };
}

export const llamaCpp: Engine = {
  name: "llama.cpp",
  program: "llama-server",
  knownBy: /(^|\/)(llama-server|llama server?)$/,
  takes: "file",
  hasWebPage: true,
  // Left to itself, llama-server sizes its context to fill the card, which no lease can account for.
  launch: ({ name, model, args, program = "", context = LEAST_CONTEXT, facts = NO_FACTS, downloaded }) => ({
    args: [
      // `llama` is all of llama.cpp's tools in one program.
      ...(basename(program) === "llama" ? ["serve"] : []),
      "--model",
      model,
      ...ADDRESS_ARGS,
      ...unlessGiven(args, ["--alias", "-a"], name),
      ...unlessGiven(args, CONTEXT_FLAGS, context),
      ...poolingArgs(args, facts, context),
      ...unlessGiven(args, ["--mmproj", "-mm", "--no-mmproj"], downloaded?.projector ?? undefined),
    ],
  }),
  describe,
  mostContext: (facts, { statedArgs, argv, env }) =>
    hasFlag(statedArgs, ...CONTEXT_FLAGS)
      ? undefined
      : mostGgufContext(facts) * llamaFlagsOf(argv, env).streams,
  downloads({ argv, env }) {
    const words = allWordsOf(argv);
    const name = flagValue(words, "-hf", "-hfr", "--hf-repo") ?? env.LLAMA_ARG_HF_REPO;
    if (name === undefined || hasFlag(words, "--offline")) return undefined;
    // With no quantisation named, llama-server takes this one.
    return {
      name: name.includes(":") ? name : `${name}:Q4_K_M`,
      file: flagValue(words, "-hff", "--hf-file"),
    };
  },
  overlongIn(failure, context) {
    const promptTokens = Number(failure.match(/input \((\d+) tokens\) is too large to process/)?.[1]);
    return promptTokens > context ? { promptTokens } : undefined;
  },
  onCpu: {
    command({ argv, env: { LLAMA_ARG_THREADS: _, ...env } }) {
      if (namesCards(allWordsOf(argv), env)) return undefined;
      // A count of threads that suits the model on its card would take the CPUs of the job that has that card now.
      const isOfThreads = (at: number) => THREAD_FLAGS.includes(argv[at] ?? "");
      return {
        argv: argv.filter((_, at) => !isOfThreads(at) && !isOfThreads(at - 1)),
        env: { ...env, LLAMA_ARG_DEVICE: "none" },
      };
    },
    threadsVariable: "LLAMA_ARG_THREADS",
  },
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
