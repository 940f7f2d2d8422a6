import { GGML_OUT_OF_MEMORY } from "./common.js";
import { type Engine, EngineRefusal, HOST, PORT } from "./engine.js";
import { DEFAULT_CONTEXT } from "./llama-cpp.js";
import { weighGguf } from "./sizes/gguf-estimate.js";
import { ollamaModels } from "./stores.js";

export const ollama: Engine = {
  name: "ollama",
  program: "ollama",
  takes: "tag",
  launch: ({ context }) => ({
    args: ["serve"],
    env: {
      OLLAMA_HOST: `${HOST}:${PORT}`,
      OLLAMA_CONTEXT_LENGTH: `${context ?? DEFAULT_CONTEXT}`,
      // When to unload is for hotdesk to say.
      OLLAMA_KEEP_ALIVE: "-1",
      OLLAMA_MAX_LOADED_MODELS: "1",
      // It would delete the files of a download that another Ollama has under way.
      OLLAMA_NOPRUNE: "1",
    },
  }),
  servedName: ({ model }) => model,
  limit: ({ cards, size }) =>
    cards.length > 1 && size !== "whole" ? { env: { OLLAMA_SCHED_SPREAD: "1" } } : {},
  weigh(recipe) {
    const env = { ...process.env, ...recipe.env };
    const tag = recipe.model?.includes(":") ? recipe.model : `${recipe.model}:latest`;
    const [model, projector] = ollamaModels(env).get(tag) ?? [];
    if (!model) return { mappedMib: 0, stamp: "" };
    const tokens =
      Number(env.OLLAMA_CONTEXT_LENGTH || DEFAULT_CONTEXT) * Number(env.OLLAMA_NUM_PARALLEL || 1);
    const cache = env.OLLAMA_KV_CACHE_TYPE || "f16";
    const argv = ["-c", `${tokens}`, "-ctk", cache, "-ctv", cache];
    return weighGguf({ model, others: projector ? [projector] : [] }, { ...recipe, argv }, true);
  },
  checkEndpoint: "/api/version",
  async warmUp(ask, model) {
    if (model === null) return;
    await ask("POST", "/api/generate", { model, keep_alive: -1 }).catch((error) => {
      if (!(error instanceof EngineRefusal && error.message.includes("does not support generate")))
        throw error;
      return ask("POST", "/api/embed", { model, keep_alive: -1 });
    });
  },
  polls: /^\/api\/(version|ps|tags)$/,
  outOfMemory: GGML_OUT_OF_MEMORY,
};
