import type { Problem } from "../common/problem.js";
import type { Caps } from "./caps.js";
import type { Claim, PoolId, Share } from "./claim.js";
import { JobDependencies } from "./dependencies.js";
import { newSensor, type Sensor, type SensorName } from "./gauges.js";
import type { Device, GpuFault, HostReading } from "./hardware.js";
import { Lanes } from "./lanes.js";
import type { OtherGrant } from "./other-daemons.js";
import type { Hold } from "./room.js";
import type { Container, RuntimeName, RuntimeReading } from "./runtimes.js";
import { selects } from "./selectors.js";
import type { Consent, Holder, OnConflict, Waiter } from "./workload.js";

export type Budget = "auto" | "off" | number;

/** A duration that is switched off is `Infinity`. */
export interface Settings {
  memoryBudget: Budget;
  cpuBudget: Budget;
  headroomMib: number;
  foreignToleranceMib: number;
  exclude: string[];
  /** On a card, the first that selects it holds. */
  modelRoom: { selector: string; share: Exclude<Share, "whole"> }[];
  /** What is done about a workload that takes more of a card than it stated. */
  onOverrun: "warn" | "stop";
  turnMs: number;
  queueTimeoutMs: number;
  drainMs: number;
  graceMs: number;
  patienceMs: number;
  idleWhenWantedMs: number;
  warnMs: number;
  projects: ReadonlyMap<string, { minJobs: number; hostShare: number }>;
  /** For each user, unless `capsFor` has theirs. */
  caps: Caps;
  capsFor: ReadonlyMap<string, Caps>;
}

/** What the core needs to know of a configured model. How to launch it is not its business. */
export interface ModelSpec {
  name: string;
  /** Changes when a running attempt would no longer be what the config describes. */
  fingerprint: string;
  claim: Claim;
  /** Its port, where that is fixed. */
  address: string | null;
  /** Its command may start the server elsewhere, as `docker run` does. */
  mayRunOutside: boolean;
  pinned: boolean;
  preload: boolean;
  ttlMs: number;
  lingerMs: number;
  drainMs: number;
  /** Set if it is put to sleep in place of being stopped. */
  sleep?: { keepsWeights: boolean };
  /** Its engine takes whatever it may, so to measure it says nothing of what it needs. */
  sizesItself?: true;
  /** It sizes itself by what is free while it loads, so no other model on its cards may start or go meanwhile. */
  startsAlone?: true;
  /** It starts only beside models that are all in one of these sets. */
  runsWith?: string[][];
  container?: Container;
}

/** A request or a `load` that waits for its model. */
export interface Caller {
  id: number;
  /** `null` for a request, which waits like `wait` but has timeouts. */
  onConflict: OnConflict | null;
  mayReplaceJobs: Consent;
  limitedTo: string | undefined;
  sinceMs: number;
}

/** The weight files that a command names. Mapped into memory, they show in no measurement. */
export interface Weights {
  mappedMib: number;
  /** Changes when the files do. */
  stamp: string;
  /** The stamp as format 1 had it, which covered fewer files. */
  formerStamp?: string;
  estimate?: Estimate;
}

/** What a model will take, going by its files and its command. */
export interface Estimate {
  /** Weights and cache, which several cards divide, and what each takes beside its part. */
  sharedMib: number;
  eachMib: number;
  /** Of `eachMib`, a cache that is not divided. */
  cacheOnEachMib?: number;
  /** What the model does without where there is no room. That is no reason to take more cards. */
  optionalMib?: number;
  /** What `sharedMib` is instead on cards of at least this size, where its engine has other defaults. */
  onLargeCards?: { fromMib: number; sharedMib: number };
  /** The part of each card's total that its command takes in any case. */
  fraction?: number;
  /** Host memory: beside cards, and with none. */
  memoryMib: number;
  onCpuMib: number;
  /** Of both of those, a cache that is empty after the load and fills with use. */
  promptCacheMib?: number;
  /** The host memory that one context checkpoint in each slot takes. Neither figure above includes it. */
  checkpointMib?: number;
  /** The numbers of cards that it can be given, rising. */
  cardCounts: number[];
  /** The weights that it would keep on the CPU rather than fail. */
  spillableMib: number;
  /** `least`: it cannot run in less. `most`: no reading is sure to catch the peak that it allows for. */
  bound?: "least" | "most";
  /** Shown several cards, it takes a part of each. */
  spreadsEvenly: boolean;
  /** For people: what it is made of, in MiB. */
  parts: Record<string, number>;
}

export interface Model {
  spec: ModelSpec;
  callers: Caller[];
  /** A model has at most one workload with a lease, and one in the queue to follow it. */
  holder?: Holder | undefined;
  waiter?: Waiter | undefined;
  wantsPreload: boolean;
  /** Someone has stopped it, and no one has asked for it since, so the end of a pause does not preload it. */
  wasStopped?: boolean;
  /** When it was last used before it was evicted. To come back unasked does not move its idle clock. */
  evictedIdleSinceMs?: number | undefined;
  failures: { atMs: number; message: string }[];
  weights: Weights;
  /** It ran out of GPU memory beside others, and its next launch has its cards to itself. */
  needsCardsAlone?: boolean;
  /** Its launch has had the one retry that a retryable failure gets. */
  wasRetried?: boolean;
  /** What its last caller was told, until it is next launched. */
  lastRefusal?: Problem | undefined;
}

/** The measured peak of a model that states no size. */
export interface LearnedSize {
  /** The command and files that it was measured with. */
  key: string;
  cards: Record<string, number | "whole">;
  memoryMib: number;
  /** How many cards it had. Format 1 did not store it. */
  count?: number;
  /** How many it had before a measurement lowered that. */
  loweredFrom?: number;
  /** It ran out of memory on fewer cards than this, and is not given fewer again. */
  leastCount?: number;
  /** It was measured after the stated size had proved too small. */
  overrules?: true;
}

/** Use of a pool that no lease accounts for, as of the last reading. */
export interface ForeignUse {
  mib: number;
  /** The part that the device lists as compute processes. */
  computeMib: number;
  estimated: boolean;
  /** Foreign use when it was last known for certain. */
  baselineMib: number;
  /** Not counted in `mib`: it may belong to an attempt that is starting or ending. */
  doubtfulMib: number;
  /** The part of `mib` that a stopped attempt is expected to give back. */
  awaitedMib: number;
  awaited: { mib: number; untilMs: number }[];
}

export interface Pause {
  /** A UUID, or `null` for the whole machine. */
  device: string | null;
  untilMs: number;
}

export interface State {
  settings: Settings;
  /** Makes this daemon's tokens unlike any other's. */
  tokenPrefix: string;
  nextId: number;
  waiters: Map<number, Waiter>;
  lanes: Lanes;
  dependencies: JobDependencies;
  /** The room of editors' kernels that have just ended. */
  restartHolds: Hold[];
  otherGrants: OtherGrant[];
  /** What the planner's last round came to. */
  round: { number: number; holds: Hold[]; contested: boolean };
  /** How much of the machine each project, and each user in it, has had of late, and when each priority last had some. */
  usage: { atMs: number; byGroup: Map<string, number>; servedAtMs: Map<string, number> };
  holders: Set<Holder>;
  models: Map<string, Model>;
  sizes: Map<string, LearnedSize>;
  pauses: Pause[];
  shuttingDown: boolean;
  /** Set while any launch would fail: the store cannot be written, or the daemon is out of descriptors or processes. */
  machineFault: Problem | null;
  sensors: Record<SensorName, Sensor>;
  devices: Device[];
  faults: GpuFault[];
  /** By card: the Xid errors since the daemon started. */
  xidErrors: Map<string, { last: number; count: number }>;
  /** The devices have listed a process of ours, so one that they do not list holds nothing. */
  driverReportsOurPids: boolean;
  /** When the GPU tools began to fail; `-Infinity` if they have never worked. */
  faultySinceMs: number | null;
  host: HostReading | null;
  foreign: Map<PoolId, ForeignUse>;
  /** Those that are in use. */
  runtimes: Map<RuntimeName, RuntimeReading>;
  /** How far each pull under way has come, for people. */
  pulls: Map<string, string>;
}

export function newState(
  start: Pick<State, "settings" | "tokenPrefix"> & Partial<Pick<State, "nextId" | "sizes" | "pauses">>,
): State {
  return {
    nextId: 1,
    sizes: new Map(),
    pauses: [],
    ...start,
    waiters: new Map(),
    lanes: new Lanes(),
    dependencies: new JobDependencies(),
    restartHolds: [],
    otherGrants: [],
    round: { number: 0, holds: [], contested: false },
    usage: { atMs: 0, byGroup: new Map(), servedAtMs: new Map() },
    driverReportsOurPids: false,
    holders: new Set(),
    models: new Map(),
    shuttingDown: false,
    machineFault: null,
    sensors: {
      gpu: newSensor(),
      host: newSensor(),
      sessions: { ...newSensor(), finishedAtMs: 0, needed: 0 },
    },
    devices: [],
    faults: [],
    xidErrors: new Map(),
    faultySinceMs: -Infinity,
    host: null,
    foreign: new Map(),
    runtimes: new Map(),
    pulls: new Map(),
  };
}

/** Every GPU tool that fails does so in a way that takes a person to mend. */
export const hasLastingFault = ({ faults }: State): boolean =>
  faults.length > 0 && faults.every(({ lasting }) => lasting);

/** The devices that a claim may name. */
export const nameableDevices = ({ devices, settings }: State): Device[] =>
  devices.filter((device) => !settings.exclude.some((selector) => selects(selector, device)));

/** The devices that hotdesk hands out and shows. One that has to be named is among them only while it is leased. */
export const managedDevices = (state: State): Device[] =>
  nameableDevices(state).filter(
    ({ uuid, namedOnly }) =>
      !namedOnly || [...state.holders].some(({ lease }) => lease.devices.includes(uuid)),
  );

export function liveWorkload(state: State, id: number): Waiter | Holder | undefined {
  return state.waiters.get(id) ?? [...state.holders].find((holder) => holder.id === id);
}

/** The lease that a task was submitted from within, the one that that came from, and so on. */
export function ancestorsOf(state: State, task: { parent: string | null } | undefined): Holder[] {
  const parent = task?.parent == null ? undefined : holderOf(state, task.parent);
  return parent ? [parent, ...ancestorsOf(state, parent.task)] : [];
}

/** The running jobs that a model has to stay for. */
export const jobsNeeding = (state: State, model: string): Holder[] =>
  [...state.holders].filter(({ task, stop }) => !stop && task?.needs.includes(model));

export function holderOf(state: State, token: string): Holder | undefined {
  for (const holder of state.holders) if (holder.lease.token === token) return holder;
  return undefined;
}

export const modelOf = (state: State, workload: { kind: string; name: string }): Model | undefined =>
  workload.kind === "model" ? state.models.get(workload.name) : undefined;
