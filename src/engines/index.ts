import type { Engine } from "./engine.js";
import { llamaCpp } from "./llama-cpp.js";

export const ENGINES: ReadonlyMap<string, Engine> = new Map([["llama.cpp", llamaCpp]]);

/** Paths that monitors poll on many servers, whatever the engine. */
export const COMMON_POLL_PATHS = [
  "/health",
  "/healthz",
  "/v1/health",
  "/metrics",
  "/props",
  "/slots",
  "/models",
  "/v1/models",
  "/version",
];
