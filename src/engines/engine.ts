import type { ModelSpec } from "../core/state.js";

/** Stands for a model's port wherever it is needed, until the launch picks one. */
export const PORT = "${PORT}";

/** What the config says of a model that leaves its command to an engine. */
export interface EngineOptions {
  name: string;
  model: string;
  context: number | undefined;
  args: string[];
}

/** What hotdesk knows of one server program. Add one with a file, and a line in `index.ts`. */
export interface Engine {
  program: string;
  /** Everything after the program's name. */
  args(options: EngineOptions): string[];
  checkEndpoint: string;
  /** Beyond the common ones: paths whose GET only asks how the server is doing. */
  pollPaths: string[];
}

/** All that it takes to launch a configured model and pass requests to it. */
export interface Recipe {
  spec: ModelSpec;
  engine: string | null;
  argv: string[];
  env: Record<string, string>;
  cwd: string;
  /** Files that have to exist for the launch to have a chance. */
  files: string[];
  proxy: string;
  /** `null`: it is ready once its port accepts connections. */
  checkEndpoint: string | null;
  stopArgv: string[] | null;
  startTimeoutMs: number;
  stallTimeoutMs: number;
  aliases: string[];
  useModelName: string | null;
  concurrencyLimit: number;
  pollPaths: string[];
}
