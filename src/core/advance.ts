/** The core's one entry point. */

import { takeSessionActivity } from "./activity.js";
import { advanceStop, noteGone, noteSurvived, releaseConfirmed } from "./barrier.js";
import { timeOutCallers } from "./callers.js";
import { runClocks } from "./clocks.js";
import {
  configureModels,
  extend,
  noteClient,
  noteStopped,
  reprioritize,
  retireOutdated,
  shutDown,
  stopWorkloads,
} from "./commands.js";
import type { Changes, Effect, Event } from "./events.js";
import { noteFailure, noteQuarantine } from "./failures.js";
import { expireAwaited } from "./foreign.js";
import { readIfOlder, startReads } from "./gauges.js";
import { relieveGrowth } from "./growth.js";
import { addCaller, expireIdle, noteActivity, noteReady, serveCallers } from "./models.js";
import { noteNestedEnd, startNested } from "./nested.js";
import { flagOverrun } from "./overrun.js";
import { beginPause, endPauses } from "./pause.js";
import { runPlanner } from "./planner.js";
import { refuseWaiter } from "./queue.js";
import {
  measureDevices,
  measureHost,
  readingPeriodsMs,
  takeGpuReading,
  takeHostReading,
} from "./readings.js";
import { adoptOrphan, recover, saveActivity } from "./recovery.js";
import { expireRestartHolds } from "./restarts.js";
import { notePull } from "./runtimes.js";
import { settleSize } from "./sizes.js";
import { followSleep, noteSlept } from "./sleep.js";
import { holderOf, type State } from "./state.js";
import { Step } from "./step.js";
import { noteExit, noteStarted, submit } from "./tasks.js";

export interface TurnResult {
  changes: Changes;
  effects: Effect[];
  wakeAtMs: number;
  /** The rules did not come to rest. That is a bug, but no reason to take the daemon down. */
  restless: boolean;
}

/** Rules feed each other, but only a few deep. More passes than this are a bug, not a long job. */
const MAX_PASSES = 200;
const RESTLESS_PAUSE_MS = 1000;

/**
 * Takes in `events`, then applies the rules until nothing more follows. The state is changed in
 * place; the same state, events and time always give the same result.
 */
export function advance(state: State, events: readonly Event[], nowMs: number): TurnResult {
  const step = new Step(state, nowMs);
  for (const event of events) take(step, event);
  for (let pass = 0; step.moved && pass < MAX_PASSES; pass++) {
    step.moved = false;
    step.wakeAtMs = Infinity;
    applyRules(step);
  }
  const { changes, effects, moved } = step;
  return { changes, effects, wakeAtMs: moved ? nowMs + RESTLESS_PAUSE_MS : step.wakeAtMs, restless: moved };
}

/** Whether a model's turning busy or idle could change a decision before the next wake-up. */
export function watchesActivity({ round, holders }: State): boolean {
  return (
    round.contested ||
    [...holders].some(
      ({ stop, lease }) =>
        lease.service && (stop || ((lease.unsized || lease.provisional) && !lease.service.served)),
    )
  );
}

function applyRules(step: Step): void {
  const { state } = step;
  endPauses(step, ({ untilMs }) => step.isDue(untilMs));
  expireAwaited(step);
  expireRestartHolds(step);
  for (const holder of state.holders) retireOutdated(step, holder);
  for (const model of state.models.values()) {
    serveCallers(step, model);
    expireIdle(step, model);
  }
  for (const holder of state.holders) {
    settleSize(step, holder);
    flagOverrun(step, holder);
    followSleep(step, holder);
    saveActivity(step, holder);
    runClocks(step, holder);
    advanceStop(step, holder);
  }
  relieveGrowth(step);
  // Planning costs the most, so it waits until the rest has come to rest.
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
    case "pause":
      beginPause(step, event.devices, event.forMs);
      break;
    case "resume":
      endPauses(
        step,
        ({ device }) => event.devices === null || (device !== null && event.devices.includes(device)),
      );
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
    case "nested_ended":
      noteNestedEnd(step, event);
      break;
    case "other_grants":
      state.otherGrants = event.grants;
      break;
    case "reprioritize":
      reprioritize(step, event.id, event.priority);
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
      for (const sensor of ["gpu", "host"] as const) readIfOlder(step, sensor, event.maxAgeMs);
      break;
    case "gpus_read":
    case "host_read":
      if (event.type === "gpus_read") takeGpuReading(step, event.reading);
      else takeHostReading(step, event.reading);
      // Releases come first, so that what a released attempt left behind is counted as foreign.
      releaseConfirmed(step);
      measureDevices(state);
      measureHost(state);
      // A daemon that has just started could place none until it knew the cards.
      for (const holder of state.holders) startNested(step, holder);
      break;
    case "runtime_read":
      if (event.reading) state.runtimes.set(event.driver, event.reading);
      else state.runtimes.delete(event.driver);
      break;
    case "pulling":
      notePull(step, event.container, event.progress);
      break;
    case "found":
      adoptOrphan(step, event.orphan);
      break;
    case "recovered":
      recover(step, event.workloads);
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
      noteReady(step, holder, event.outside);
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
    case "slept":
      noteSlept(step, holder, event.failure);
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
