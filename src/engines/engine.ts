import type { ContainerOptions, Estimate, Weights } from "../core/index.js";

/** Stands for a model's port wherever it is needed, until the launch picks one. */
export const PORT = "${PORT}";
export const HOST = "127.0.0.1";
export const ADDRESS_ARGS = ["--host", HOST, "--port", PORT];

/** What the config says of a model that leaves its command to an engine. */
interface EngineOptions {
  name: string;
  model: string;
  context: number | undefined;
  args: string[];
  folder: string;
  /** As the config names it, if it does. */
  program?: string | undefined;
}

/** The part of a model's recipe that an engine looks at. */
export interface ModelCommand {
  /** The command is a `cmd` from the config, and runs as written. */
  isWritten: boolean;
  /** The file, repository or tag that the engine is to load. */
  model: string | null;
  /** The config leaves the number of cards open. */
  maySpread: boolean;
  argv: string[];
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

/** One card of a lease, at the moment of the launch. */
interface GrantedCard {
  grantedMib: number;
  totalMib: number;
  /** As measured. */
  freeMib: number;
}

export interface Grant {
  cards: GrantedCard[];
  /** `whole`: it has all that there is. `stated`: the config's figure. `expected`: hotdesk's own. */
  size: "whole" | "stated" | "expected";
  /** What the model's files say of its size. */
  weights: Weights;
}

/** What an engine adds to a launch after a look at the machine. */
export interface Preparation extends Additions {
  /** This flag is given a private folder for temporary files, which is removed when the engine stops. */
  tempFolderFlag?: string;
}

/** A failure to load that hotdesk knows by the engine's output. */
export interface KnownFailure {
  pattern: RegExp;
  /** The cause and the way out, in whole sentences. */
  advice: string;
  /** Says whether one more launch can mend it. Its `args` then replace those of `prepare`. */
  retry?(match: RegExpMatchArray, command: ModelCommand): { args?: string[] } | undefined;
}

/** For an engine that loads whichever model a request's JSON names, with the settings that it gives. */
export interface Reloading {
  /** The routes that can make it load. */
  routes: RegExp;
  /** The keys of a request's `options` that make it load again. */
  options: string[];
  isSameModel(name: string, other: string): boolean;
}

/** One request to the engine, and its answer's body. It rejects with an `EngineRefusal` unless that is a 2xx. */
export type Ask = (method: "GET" | "POST", path: string, json?: unknown) => Promise<string>;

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
  /** `receipts` are its answers to `submits`. Those of finished work are to be taken out. */
  isBusy(ask: Ask, receipts: Set<string>): Promise<boolean>;
  /** Paths whose POST starts work that goes on after the answer, and is never cut. */
  submits?: RegExp;
}

interface Sleep extends Additions {
  /** They move to host memory, and are not dropped. */
  keepsWeights: boolean;
  sleep(ask: Ask): Promise<unknown>;
  wake(ask: Ask): Promise<unknown>;
  /** Paths that no client may call, as hotdesk has to know its state. With none, polls reach it asleep. */
  reserved?: RegExp;
}

/** What hotdesk knows of one server program. Add one with a file, and a line in `index.ts`. */
export interface Engine {
  name: string;
  program: string | ((folder: string) => string);
  /** A `cmd` with such a word, or such a word and its subcommand, is sized as this engine. */
  knownBy?: RegExp;
  /** What `model` is. A `repository` is a folder, or its name on the Hugging Face hub. */
  takes: "file" | "repository" | "tag" | "nothing";
  /** For one that is run from its checkout: a file in that. */
  checkout?: string;
  /** The user's `args` follow these. */
  launch(options: EngineOptions): Additions;
  /** The name that requests have to use, if it checks that. */
  servedName?(options: EngineOptions): string;
  /** Holds it to its lease. A `cmd` gets only the `env`. */
  limit?(grant: Grant, command: ModelCommand): Additions;
  /** Called at each launch, with the model's own rights and its environment. A `cmd` gets only the `env`. */
  prepare?(command: ModelCommand, env: NodeJS.ProcessEnv, grant: Grant): Preparation;
  /** Variables that keep its caches in host memory within `spareMib`, with or without a card. */
  limitHostCaches?(
    spareMib: number,
    command: ModelCommand,
    estimate: Estimate | undefined,
  ): Record<string, string>;
  /** It takes whatever it may, so to measure it says nothing of what it needs. */
  sizesItself?: true;
  /** It reckons its share from what is free while it loads. */
  startsAlone?: true;
  /** How many cards these arguments ask for, if they say. */
  cardsIn?(argv: string[]): number | undefined;
  /** By default, from the GGUF files or the Hugging Face folder that its command names. */
  weigh?(command: ModelCommand): Weights;
  /** The flag that has it listen on a Unix socket, in place of `--host` and `--port`. */
  socketFlag?: string;
  /** Gives it an API key. A flag would not do, as every user can read those. */
  keyVariable?: string;
  /** For one with no such variable: the flag that names a YAML file of more flags, with `api-key` among them. */
  keyFileFlag?: string;
  checkEndpoint: string;
  /** For one that answers its health check before it has loaded. */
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
  /** What it says when its own limit is too low, which more room on the card would not mend. */
  limitTooLow?: RegExp;
  knownFailures?: KnownFailure[];
}
