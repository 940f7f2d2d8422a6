/** The core's one entry point. */

import { expireAwaited } from "./rules/attribution.js";
import { beginNewChanges, workOffBacklog } from "./rules/backlog.js";
import { advanceStop, noteGone, noteSurvived, releaseConfirmed } from "./rules/barrier.js";
import { timeOutCallers } from "./rules/callers.js";
import { advanceTransfer, noteCheckpointResult } from "./rules/checkpoint.js";
import { runClocks } from "./rules/clocks.js";
import {
  configureModels,
  extend,
  noteClient,
  retireOutdated,
  shutDown,
  stopWorkloads,
} from "./rules/commands.js";
import { evictForGrowth } from "./rules/evict.js";
import { noteFailure, noteQuarantine } from "./rules/failures.js";
import { followCpuCopy } from "./rules/fallback.js";
import { expireRestartHolds } from "./rules/kernel-restarts.js";
import {
  addCaller,
  expireIdle,
  keepLoaded,
  noteActivity,
  noteReady,
  reload,
  serveCallers,
} from "./rules/models.js";
import { noteNestedEnd, startNested } from "./rules/nested.js";
import { flagOverrun } from "./rules/overrun.js";
import { followParking, notePark } from "./rules/parking.js";
import { beginPause, endPauses, resume } from "./rules/pause.js";
import { runPlanner } from "./rules/planner.js";
import { noteStopped } from "./rules/preload.js";
import { notePull, refuseWaiter } from "./rules/queue.js";
import {
  measureDevices,
  measureHost,
  readingPeriodsMs,
  takeGpuReading,
  takeHostReading,
} from "./rules/readings.js";
import { adoptOrphan, recover, saveActivity } from "./rules/recovery.js";
import { readAgain, readIfOlder, startReads } from "./rules/sensors.js";
import { takeSessionActivity } from "./rules/session-activity.js";
import { settleSize } from "./rules/sizes.js";
import { followSuspension, noteSuspended } from "./rules/suspension.js";
import { noteExit, noteStarted, requestRequeue, submit } from "./rules/tasks.js";
import { noteUnpark, queueToReturn } from "./rules/unparking.js";
import { update } from "./rules/update.js";
import type { Changes, Effect } from "./state/effects.js";
import type { Event } from "./state/events.js";
import { holderOf, type State } from "./state/state.js";
import { Step } from "./state/step.js";
import { assertIndexed } from "./state/transition.js";

export interface TurnResult {
  changes: Changes;
  effects: Effect[];
  wakeAtMs: number;
  /** The rules did not converge. That is a bug, but the state is sound, so the daemon goes on. */
  didNotConverge: boolean;
}

/** Rules trigger each other, but only a few deep, so more passes than this are a bug. */
const MAX_PASSES = 200;
const RESTLESS_PAUSE_MS = 1000;

/**
 * Takes in `events`, then applies the rules until nothing more follows. The state is changed in
 * place; the same state, events and time always give the same result.
 */
export function advance(state: State, events: readonly Event[], nowMs: number): TurnResult {
  const step = new Step(state, nowMs);
  for (const event of events) {
    take(step, event);
    beginNewChanges(step);
  }
  for (let pass = 0; step.moved && pass < MAX_PASSES; pass++) {
    step.moved = false;
    step.wakeAtMs = Infinity;
    applyRules(step);
  }
  assertIndexed(step);
  const { changes, effects, moved } = step;
  return {
    changes,
    effects,
    wakeAtMs: moved ? nowMs + RESTLESS_PAUSE_MS : step.wakeAtMs,
    didNotConverge: moved,
  };
}

/** Whether a model's turning busy or idle could change a decision before the next wake-up. */
export function watchesActivity({ round, holders }: State): boolean {
  return (
    round.contested ||
    [...holders].some(
      ({ stop, lease }) =>
        lease.service &&
        (stop ||
          lease.service.ttlMs === 0 ||
          ((lease.unsized || lease.provisional) && !lease.service.served)),
    )
  );
}

function applyRules(step: Step): void {
  const { state } = step;
  workOffBacklog(step);
  endPauses(step, ({ untilMs }) => step.isDue(untilMs));
  expireAwaited(step);
  expireRestartHolds(step);
  for (const holder of state.holders) retireOutdated(step, holder);
  for (const model of state.models.values()) {
    followCpuCopy(step, model);
    serveCallers(step, model);
    expireIdle(step, model);
  }
  for (const holder of state.holders) {
    settleSize(step, holder);
    flagOverrun(step, holder);
    followSuspension(step, holder);
    advanceTransfer(step, holder);
    followParking(step, holder);
    queueToReturn(step, holder);
    saveActivity(step, holder);
    runClocks(step, holder);
    advanceStop(step, holder);
  }
  evictForGrowth(step);
  // Planning costs the most, so it runs only once the other rules have nothing more to do.
  if (step.moved) return;
  runPlanner(step);
  if (step.moved) return;
  for (const model of state.models.values()) timeOutCallers(step, model);
  startReads(step, readingPeriodsMs(state, step.nowMs));
}

function take(step: Step, event: Event): void {
  const { state } = step;
  if ("token" in event) {
    takeFromAttempt(step, event);
    return;
  }
  switch (event.type) {
    case "configured":
      state.settings = event.settings;
      configureModels(step, event.models);
      break;
    case "called":
      addCaller(step, event);
      break;
    case "hung_up": {
      const model = state.models.get(event.model);
      if (model) model.callers = model.callers.filter(({ id }) => id !== event.caller);
      break;
    }
    case "stop":
      stopWorkloads(step, event.ids, event.drain, event.message);
      for (const name of event.models ?? []) noteStopped(state.models.get(name));
      break;
    case "reload":
      reload(step, event);
      break;
    case "keep_loaded":
      keepLoaded(step, event);
      break;
    case "pause":
      beginPause(step, event);
      break;
    case "resume":
      resume(step, event);
      break;
    case "shutdown":
      shutDown(step, event.drain, event.all);
      break;
    case "submitted":
      submit(step, event.caller, event.submission);
      break;
    case "extend":
      extend(step, event);
      break;
    case "park":
      notePark(step, event.id);
      break;
    case "unpark":
      noteUnpark(step, event.id);
      break;
    case "nested_ended":
      noteNestedEnd(step, event);
      break;
    case "other_grants":
      state.otherGrants = event.grants;
      break;
    case "update":
      update(step, event);
      break;
    case "requeue":
      requestRequeue(step, event);
      break;
    case "machine_fault":
      state.machineFault = event.fault;
      break;
    case "client":
      noteClient(step, event.id, event.is);
      break;
    case "sessions_read":
      takeSessionActivity(step, event.sessions);
      break;
    case "weighed": {
      const model = state.models.get(event.model);
      if (model) model.weights = event.weights;
      break;
    }
    case "refresh":
      if (event.maxAgeMs === 0) readAgain(step, ["gpu", "host"]);
      else for (const sensor of ["gpu", "host"] as const) readIfOlder(step, sensor, event.maxAgeMs);
      break;
    case "gpus_read":
    case "host_read":
      if (event.type === "gpus_read") takeGpuReading(step, event.reading);
      else takeHostReading(step, event.reading);
      // Releases come first, so that what a released attempt left behind is counted as foreign.
      releaseConfirmed(step);
      measureDevices(state);
      measureHost(state);
      // A daemon that has just started cannot place nested runs until it has read the cards.
      for (const holder of state.holders) startNested(step, holder);
      break;
    case "runtime_read":
      if (event.reading) state.runtimes.set(event.driver, event.reading);
      else state.runtimes.delete(event.driver);
      break;
    case "pulling":
      notePull(step, event.key, event.progress);
      break;
    case "found":
      adoptOrphan(step, event.orphan);
      break;
    case "recovered":
      recover(step, event);
      break;
    case "prepared":
    case "unlaunchable": {
      const waiter = state.waiters.get(event.id);
      if (waiter && event.type === "unlaunchable") refuseWaiter(step, waiter, event.problem);
      else if (waiter) waiter.queue.prepared = true;
      break;
    }
    default:
      event satisfies never;
  }
}

function takeFromAttempt(step: Step, event: Extract<Event, { token: string }>): void {
  const holder = holderOf(step.state, event.token);
  if (!holder) return;
  switch (event.type) {
    case "ready":
      if (!holder.parked) noteReady(step, holder, event.outside);
      break;
    case "activity":
      noteActivity(step, holder, event);
      break;
    case "failed":
      noteFailure(step, holder, event);
      break;
    case "quarantined":
      noteQuarantine(step, holder, event);
      break;
    case "suspended":
      noteSuspended(step, holder, event.failure);
      break;
    case "checkpoint_result":
      noteCheckpointResult(step, holder, event.result);
      break;
    case "gone":
      noteGone(step, holder, event.exitCode);
      break;
    case "started":
      noteStarted(step, holder);
      break;
    case "noted":
      step.note(holder, event.note);
      break;
    case "exited":
      noteExit(step, holder, event);
      break;
    case "survived":
      noteSurvived(step, holder, event.obstacle);
      break;
    default:
      event satisfies never;
  }
}
