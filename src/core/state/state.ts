import type { Problem } from "../../common/problem.js";
import { type Backlog, JOBS_PER_TURN } from "./backlog.js";
import type { PoolId, Portion } from "./claim.js";
import type { RuntimeName, RuntimeReading } from "./containers.js";
import { JobDependencies } from "./dependencies.js";
import type { Device, GpuFault, HostReading } from "./hardware.js";
import { Lanes } from "./lanes.js";
import type { LearnedSize, Model } from "./model.js";
import { selects } from "./selectors.js";
import { newSensor, type Sensor, type SensorName } from "./sensors.js";
import type { Settings } from "./settings.js";
import { type Holder, isWaiter, type Waiter, type Workload, willBeSuspended } from "./workload.js";

/** Use of a pool that no lease accounts for, as of the last reading. */
export interface ForeignUse {
  mib: number;
  /** The part that the device lists as compute processes. */
  computeMib: number;
  estimated: boolean;
  /** Foreign use when it was last known for certain. */
  baselineMib: number;
  /** Memory that may belong to an attempt which is starting or ending. It is not counted in `mib`. */
  doubtfulMib: number;
  /** The part of `mib` that a stopped attempt is expected to give back. */
  awaitedMib: number;
  awaited: { mib: number; untilMs: number }[];
}

export interface Pause {
  /** Names the connection that keeps the pause, which then stands beside any other. `null`: one to an earlier daemon. */
  heldBy?: string | null;
  /** A UUID, or `null` for the whole machine. */
  device: string | null;
  untilMs: number;
}

export interface State {
  settings: Settings;
  /** Makes this daemon's tokens unlike any other's. */
  tokenPrefix: string;
  nextId: number;
  /** How many queue entries this daemon has made. */
  arrivals: number;
  waiters: Map<number, Waiter>;
  lanes: Lanes;
  dependencies: JobDependencies;
  backlog: Backlog;
  /** The room of editors' kernels that have just ended. */
  restartHolds: Hold[];
  otherGrants: OtherGrant[];
  /** The outcome of the planner's last round. `contested`: a model is in some waiter's way. */
  round: { number: number; holds: Hold[]; contested: boolean };
  /** Recent use of the machine by each project and each user in it, and when each class of work last ran. */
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
  /** The driver has listed a process of an attempt, so an attempt that it does not list holds nothing. */
  driverReportsOurPids: boolean;
  /** When the GPU tools began to fail; `-Infinity` if they have never worked. */
  faultySinceMs: number | null;
  host: HostReading | null;
  foreign: Map<PoolId, ForeignUse>;
  /** The container runtimes that are in use. */
  runtimes: Map<RuntimeName, RuntimeReading>;
  /** The progress of each image pull under way, as text. */
  pulls: Map<string, string>;
}

/** The first of the next `count` consecutive IDs that can be given out. */
export function nextFreeId({ nextId, settings }: State, count = 1): number {
  return settings.skippedIds.reduce(
    (first, skipped) => (skipped >= first && skipped < first + count ? skipped + 1 : first),
    nextId,
  );
}

export function newState(
  start: Pick<State, "settings" | "tokenPrefix"> & Partial<Pick<State, "nextId" | "sizes" | "pauses">>,
): State {
  return {
    nextId: 1,
    sizes: new Map(),
    pauses: [],
    ...start,
    arrivals: 0,
    waiters: new Map(),
    lanes: new Lanes(),
    dependencies: new JobDependencies(),
    backlog: { entries: new Set(), lastNumber: 0, jobsPerTurn: JOBS_PER_TURN },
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

/** Whether the GPU tools fail, and all in ways that take a person to mend. */
export const hasLastingFault = ({ faults }: State): boolean =>
  faults.length > 0 && faults.every(({ lasting }) => lasting);

/** The devices that a claim may name. */
export const nameableDevices = ({ devices, settings }: State): Device[] =>
  devices.filter((device) => !settings.exclude.some((selector) => selects(selector, device)));

/** The devices that hotdesk hands out and shows. A `namedOnly` device is among them only while it is leased. */
export const managedDevices = (state: State): Device[] =>
  nameableDevices(state).filter(
    ({ uuid, namedOnly }) =>
      !namedOnly || [...state.holders].some(({ lease }) => lease.devices.includes(uuid)),
  );

export function liveWorkload(state: State, id: number): Waiter | Holder | undefined {
  return state.waiters.get(id) ?? [...state.holders].find((holder) => holder.id === id);
}

/** The lease that a task was started from, that lease's own parent, and so on. */
export function ancestorsOf(state: State, task: { parent: string | null } | undefined): Holder[] {
  const parent = task?.parent == null ? undefined : holderOf(state, task.parent);
  return parent ? [parent, ...ancestorsOf(state, parent.task)] : [];
}

/** The running jobs that a model has to stay for. A parked job asks for its models again when it returns. */
export const jobsNeeding = (state: State, model: string): Holder[] =>
  [...state.holders].filter((job) => job.task?.needs.includes(model) && !job.stop && !willBeSuspended(job));

export function holderOf(state: State, token: string): Holder | undefined {
  for (const holder of state.holders) if (holder.lease.token === token) return holder;
  return undefined;
}

export const modelOf = (state: State, workload: { kind: string; name: string }): Model | undefined =>
  workload.kind === "model" ? state.models.get(workload.name) : undefined;

/** Room that is kept for a waiter. The hold counts on the holders in `after` going, so it covers their room too. */
export interface Hold {
  /** For a `restarting` hold, this is the kernel that has ended. */
  waiter: Workload;
  portions: Portion[];
  after: Holder[];
  /** The models that the waiter needs, and counts on staying. */
  keeps: Holder[];
  /** The holders in `after` are on their way out (`making`), will yield, or have to end. `restarting` room is free. */
  wait: "making" | "yielding" | "ending" | "restarting";
  /** When the room is expected to be free. */
  untilMs?: number;
}

/** One lease on one card, as its daemon tells the others. */
export interface CardGrant {
  uuid: string;
  mib: number;
  /** The lease's use, and its processes on the card, by its own daemon's last reading. */
  usedMib: number;
  pids: number[];
}

export interface OtherGrant extends CardGrant {
  /** The user who runs that daemon. */
  user: string;
}

export function foreignUse(state: State, pool: PoolId): ForeignUse {
  let use = state.foreign.get(pool);
  if (!use) {
    use = {
      mib: 0,
      computeMib: 0,
      estimated: false,
      baselineMib: 0,
      doubtfulMib: 0,
      awaitedMib: 0,
      awaited: [],
    };
    state.foreign.set(pool, use);
  }
  return use;
}

/** The pause on one device, or with no device the pause on the whole machine. */
export const pauseOf = (state: State, device: PoolId | null = null): Pause | undefined =>
  state.pauses.find((pause) => pause.device === device);

/** A sentence for each selector in the config that matches no card. None are given while a GPU tool fails. */
export function straySelectors({ settings, devices, faults }: State): string[] {
  const named = { exclude: settings.exclude, modelRoom: settings.modelRoom.map(({ selector }) => selector) };
  return Object.entries(faults.length === 0 ? named : {}).flatMap(([key, selectors]) =>
    selectors
      .filter((selector) => !devices.some((device) => selects(selector, device)))
      .map((selector) => `gpus.${key}: no GPU matches "${selector}".`),
  );
}

/** Switching a notebook to another kernel counts as a restart too, so the name is not compared. */
export const isKernelOf = (owner: string | null, workload: Workload): boolean =>
  workload.task?.isKernel === true && workload.owner === owner;

/** The hold that this waiter would take over. */
export function restartHoldFor({ restartHolds }: State, waiter: Workload): Hold | undefined {
  const own = restartHolds.filter((hold) => isKernelOf(hold.waiter.owner, waiter));
  return own.find((hold) => hold.waiter.name === waiter.name) ?? own[0];
}

/** The waiters that hold no lease, which users see as `queued`. There may be 100,000, so they are gone through only once. */
export function queuedWorkloads(state: State, picks: (one: Workload) => boolean = () => true): Waiter[] {
  const queued: Waiter[] = [];
  for (const waiter of state.waiters.values())
    if (waiter.phase.name === "queued" && picks(waiter)) queued.push(waiter);
  return queued;
}

export const queuedCount = ({ waiters, holders }: State): number =>
  waiters.size - [...holders].filter(isWaiter).length;

export const liveWorkloads = (state: State, picks: (one: Workload) => boolean = () => true): Workload[] =>
  (queuedWorkloads(state, picks) as Workload[]).concat([...state.holders].filter(picks));
