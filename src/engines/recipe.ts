import type { ModelSpec } from "../core/index.js";
import type { Engine, EngineCommand } from "./engine.js";

/** Changes to the JSON of an inference request. A key with dots reaches into objects. */
export interface Filters {
  strip: string[];
  set: Record<string, unknown>;
  /** By the name that the request used. Applied last. */
  setByName: ReadonlyMap<string, Record<string, unknown>>;
}

interface Listing {
  title: string | null;
  description: string | null;
  metadata: Record<string, unknown>;
  unlisted: boolean;
  listsAliases: boolean;
}

/** All that it takes to launch a configured model and pass requests to it. */
export interface Recipe extends EngineCommand {
  spec: ModelSpec;
  engine: Engine | null;
  proxy: string;
  /** The config names no address, so hotdesk may choose one. */
  mayUseSocket: boolean;
  /** `null`: the model is ready once its port accepts connections. */
  checkEndpoint: string | null;
  stopArgv: string[] | null;
  /** `null` takes the daemon's setting. */
  killAfterMs: number | null;
  startTimeoutMs: number;
  stallTimeoutMs: number;
  aliases: string[];
  useModelName: string | null;
  filters: Filters | null;
  listing: Listing;
  concurrencyLimit: number;
  polls: RegExp[];
  pollSockets: RegExp[];
}
