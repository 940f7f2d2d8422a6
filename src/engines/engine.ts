import type { ContainerOptions, Estimate, Weights } from "../core/index.js";
import type { ModelFacts } from "./capabilities.js";

/** A placeholder for a model's port, until the launch picks one. */
export const PORT = "${PORT}";
export const HOST = "127.0.0.1";
export const ADDRESS_ARGS = ["--host", HOST, "--port", PORT];

/** The config of a model that leaves its command to an engine. */
interface EngineOptions extends LaunchChoices {
  name: string;
  model: string;
  args: string[];
  folder: string;
  program?: string | undefined;
}

/** The choices for a built command that depend on the model's files, or on the hardware. */
export interface LaunchChoices {
  context?: number | undefined;
  facts?: ModelFacts;
  /** For a model that is named by its repository: its files in the hub's cache. */
  downloaded?: { model: string; projector: string | null } | undefined;
}

/** The part of a model's recipe that an engine looks at. */
export interface EngineCommand {
  /** The command is a `cmd`, and runs as written. */
  isWritten: boolean;
  /** The file, repository or tag that the engine is to load. */
  model: string | null;
  /** The config leaves the number of cards open. */
  maySpread: boolean;
  argv: string[];
  /** The words of `argv` that the config states. */
  statedArgs: string[];
  env: Record<string, string>;
  cwd: string;
  container: ContainerOptions | undefined;
  /** Paths without which the launch cannot succeed. */
  files: string[];
}

export interface Additions {
  args?: string[];
  env?: Record<string, string>;
}

/** A card of a lease, at the moment of the launch. */
interface GrantedCard {
  grantedMib: number;
  totalMib: number;
  freeMib: number;
}

export interface Grant {
  cards: GrantedCard[];
  /** `whole`: the entire cards. `stated`: the config's figure. `expected`: hotdesk's own. */
  size: "whole" | "stated" | "expected";
  weights: Weights;
}

/** An engine's additions to a launch after a look at the machine. */
export interface Preparation extends Additions {
  /** A flag that is given a private folder for temporary files, which is removed when the engine stops. */
  tempFolderFlag?: string;
}

/** A failure to load that hotdesk knows by the engine's output. */
export interface KnownFailure {
  pattern: RegExp;
  /** The cause and the way out, in whole sentences. */
  advice: string;
  /** Returns a value if one more launch can mend the failure. Any `args` replace those of `prepare`. */
  retry?(match: RegExpMatchArray, command: EngineCommand): { args?: string[] } | undefined;
}

/** For an engine that loads whichever model a request's JSON names, with the settings that it gives. */
export interface Reloading {
  /** The routes that can cause a load. */
  routes: RegExp;
  /** The keys of a request's `options` that cause a reload. */
  options: string[];
  isSameModel(name: string, other: string): boolean;
}

/** Sends the engine a request, and resolves to the body. Rejects with an `EngineRefusal` unless the status is 2xx. */
export type Ask = (method: "GET" | "POST", path: string, json?: unknown) => Promise<string>;

/** A POST that is about to go to a ready engine. */
export interface PromptCheck {
  route: string;
  body: { length: number; toString(): string };
  /** The tokens that one request may have, if that is known. */
  context: number | null;
  command: EngineCommand;
}

export interface OverlongPrompt {
  /** Each only if the engine has said. */
  promptTokens?: number | undefined;
  contextTokens?: number | undefined;
  /** In place of the usual words, if the prompt could not be measured. */
  unmeasured?: string | undefined;
}

export class EngineRefusal extends Error {
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

/** For work that the gateway cannot count, as no request for it is open. */
export interface Work {
  /** `receipts` are the engine's answers to `submits`. Delete those of finished work. */
  isBusy(ask: Ask, receipts: Set<string>): Promise<boolean>;
  /** Paths whose POST starts work that goes on after the answer, and is never cut. */
  submits?: RegExp;
}

interface Sleep extends Additions {
  /** The weights move to host memory, and are not dropped. */
  keepsWeights: boolean;
  sleep(ask: Ask): Promise<unknown>;
  wake(ask: Ask): Promise<unknown>;
  /** Paths that no client may call, as hotdesk has to know the engine's state. With none, polls reach a sleeping engine. */
  reserved?: RegExp;
}

/** A server program that hotdesk knows. Add one with a file, and a line in `index.ts`. */
export interface Engine {
  name: string;
  program: string | ((folder: string) => string);
  /** A `cmd` with such a word, or such a word and its subcommand, is sized as this engine. */
  knownBy?: RegExp;
  /** The kind of value that `model` is. A `repository` is a folder, or a name on the Hugging Face hub. */
  takes: "file" | "repository" | "tag" | "nothing";
  /** For an engine that runs from its checkout: a file in that folder. */
  checkout?: string;
  /** The engine serves a web page of its own at `/`, which the dashboard links to. */
  hasWebPage?: boolean;
  /** The user's `args` follow the returned ones. */
  launch(options: EngineOptions): Additions;
  /** The name that requests have to use, if the engine checks it. */
  servedName?(options: EngineOptions): string;
  /** Holds the engine to its lease. A `cmd` gets only the `env`. */
  limit?(grant: Grant, command: EngineCommand): Additions;
  /** Called at each launch, with the model's own rights and its environment. A `cmd` gets only the `env`. */
  prepare?(command: EngineCommand, env: NodeJS.ProcessEnv, grant: Grant): Preparation;
  /** Variables that keep the engine's caches in host memory within `spareMib`, with or without a card. */
  limitHostCaches?(
    spareMib: number,
    command: EngineCommand,
    estimate: Estimate | undefined,
  ): Record<string, string>;
  /** The engine takes all that it may, so a measurement says nothing of its need. */
  sizesItself?: true;
  /** The engine computes its share from what is free while it loads. */
  startsAlone?: true;
  /** How many cards these arguments ask for, if they say. */
  cardsIn?(argv: string[]): number | undefined;
  /** The default reads the GGUF files or the Hugging Face folder that the command names. */
  weigh?(command: EngineCommand): Weights;
  /** Reads the model's files, so it may throw. */
  describe?(command: EngineCommand): Partial<ModelFacts>;
  /** The most that `context: auto` may give the command. Undefined if its arguments set the context. */
  mostContext?(facts: ModelFacts, command: EngineCommand): number | undefined;
  /** The repository that the command makes the engine download, into the hub's cache. */
  downloads?(command: EngineCommand): { name: string; file?: string | undefined } | undefined;
  /** For an engine that can serve on the CPU what was meant for a card. */
  onCpu?: {
    /** The changes for a copy on the CPU. Undefined if the command cannot run without a card. */
    command(command: EngineCommand): Partial<Pick<EngineCommand, "argv" | "env">> | undefined;
    threadsVariable?: string;
  };
  /**
   * For an engine that would cut a long prompt silently. Resolves to why the request has to be refused, if it does.
   * Returns no promise for a request that needs no check. `ask` is the same for as long as the launch lasts.
   */
  checkPrompt?(request: PromptCheck, ask: Ask): Promise<OverlongPrompt | undefined> | undefined;
  /** Reads the text of a 500 to a request for vectors or scores, for an engine that answers a long text so. */
  overlongIn?(failure: string, context: number): OverlongPrompt | undefined;
  /** The flag to listen on a Unix socket, in place of `--host` and `--port`. */
  socketFlag?: string;
  /** The variable for an API key. Every user could read a flag. */
  keyVariable?: string;
  /** For an engine with no `keyVariable`: the flag that names a YAML file of more flags, with `api-key` among them. */
  keyFileFlag?: string;
  checkEndpoint: string;
  /** For an engine that answers its health check before it has loaded. */
  warmUp?(ask: Ask, model: string | null): Promise<unknown>;
  /** Beyond the common ones: paths whose GET only asks how the server is doing, and such WebSockets. */
  polls?: RegExp;
  pollSockets?: RegExp;
  /** Paths that no client may call, as they halt the engine while hotdesk takes it for ready. */
  reserved?: RegExp;
  reloading?: Reloading;
  work?: Work;
  sleep?: Sleep;
  outOfMemory: RegExp;
  /** Output which means that the engine's own limit is too low, so that more room on the card would not help. */
  limitTooLow?: RegExp;
  knownFailures?: KnownFailure[];
}
