import type { ModelSpec } from "../core/index.js";
import type { Engine, ModelCommand } from "./engine.js";

/** Changes to the JSON of an inference request. A key with dots reaches into objects. */
export interface Filters {
  strip: string[];
  set: Record<string, unknown>;
  /** By the name that the request used. These go last. */
  setByName: ReadonlyMap<string, Record<string, unknown>>;
}

/** How a model appears in lists. */
interface Listing {
  title: string | null;
  description: string | null;
  metadata: Record<string, unknown>;
  unlisted: boolean;
  listsAliases: boolean;
}

/** All that it takes to launch a configured model and pass requests to it. */
export interface Recipe extends ModelCommand {
  spec: ModelSpec;
  engine: Engine | null;
  proxy: string;
  /** The config does not say where it listens, so that is for hotdesk to choose. */
  mayUseSocket: boolean;
  /** `null`: it is ready once its port accepts connections. */
  checkEndpoint: string | null;
  stopArgv: string[] | null;
  /** `null`: the daemon's. */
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
