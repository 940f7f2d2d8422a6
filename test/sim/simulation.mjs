// One run: a time of trouble, then calm, in which all work has to end, and then a shutdown.
import { explain } from "../../src/core/explain/explain.js";
import { Chance } from "./chance.mjs";
import { Checkpoints } from "./checkpoints.mjs";
import { Daemon } from "./daemon.mjs";
import { Disk } from "./disk.mjs";
import { Faults } from "./faults.mjs";
import { Hardware } from "./hardware.mjs";
import { Promises } from "./promises.mjs";
import { Runtime } from "./runtime.mjs";
import { randomSetup } from "./setup.mjs";
import { Timeline } from "./timeline.mjs";
import { Users } from "./users.mjs";

const HOUR_MS = 3_600_000;
/** What stays queued for these is for a person to cancel, or to mend the config for. */
const HOPELESS = ["never_fits", "unknown_device"];

export class Simulation {
  /** Turns of the daemon's loop. */
  steps = 0;
  lives = 0;
  ticks = 0;

  /** `bug` is one of `bugs.mjs`. */
  constructor(seed, { log, bug } = {}) {
    this.log = log;
    this.bug = bug;
    this.chance = new Chance(seed);
    this.setup = randomSetup(this.chance, seed);
    this.timeline = new Timeline();
    this.disk = new Disk();
    this.hardware = new Hardware(this);
    this.checkpoints = new Checkpoints(this);
    this.runtime = new Runtime(this);
    this.users = new Users(this);
    this.faults = new Faults(this);
    this.promises = new Promises(this);
  }

  /** Orders what happens within one millisecond. */
  tick() {
    return ++this.ticks;
  }

  startDaemon() {
    this.promises.onStart();
    this.daemon = new Daemon(this, ++this.lives);
  }

  run() {
    const { setup, timeline, users, faults } = this;
    this.log?.("setup", setup, [...users.models.values()]);
    this.startDaemon();
    this.keepOn(setup.actionGapMs, () => users.act());
    this.keepOn(setup.faultGapMs, () => faults.strike());
    timeline.runUntil(() => users.actions >= setup.actions, Infinity);
    this.log?.("calm");
    faults.end();
    users.relent();
    this.expectAllToEnd();
    this.expectCleanShutdown();
  }

  keepOn(mostGapMs, action) {
    this.timeline.after(this.chance.delay(mostGapMs), () => {
      if (!this.faults.areOn) return;
      action();
      this.keepOn(mostGapMs, action);
    });
  }

  expectAllToEnd() {
    const { timeline, users, disk, promises } = this;
    const tasks = () => users.live.filter(({ task }) => task);
    const isOver = () =>
      this.daemon.alive && !promises.isRecovering && this.daemon.callers.size === 0 && tasks().length === 0;
    const why = (workload) => explain(this.daemon.state, workload, timeline.nowMs);
    // No job runs for as long as this, so something has to have ended in each such span.
    for (let before; !timeline.runUntil(isOver, HOUR_MS / 2); ) {
      const ids = tasks().flatMap((task) => (HOPELESS.includes(why(task).code) ? task.id : []));
      // Where what a model holds passes for foreign use, it takes a person to stop that model.
      const isAnyUnseen = !this.setup.listsProcesses || users.live.some(({ lease }) => lease?.outside);
      const isMistaken = ({ code, message }) =>
        message.includes("beyond its claim") || (code === "foreign_use" && isAnyUnseen);
      if (users.live.some((one) => isMistaken(why(one))))
        ids.push(...users.live.flatMap(({ id, task, lease }) => (!task && lease ? id : [])));
      users.unparkAll();
      users.releaseAll();
      const now = `${users.live.map(({ id, attempts, lease, task }) => `${id}/${attempts}/${task?.isHeld}/${lease?.parking?.awaitsUnpark}`)}`;
      if (ids.length > 0) this.daemon.send({ type: "stop", ids, drain: true });
      else if (now === before || timeline.elapsedMs > 100 * HOUR_MS) {
        if (
          tasks().length === 0 &&
          users.live.every(({ state }) => ["running", "sleeping", "parked"].includes(state))
        )
          promises.broken(8, `callers ${[...this.daemon.callers.keys()]} are never answered.`);
        promises.broken(
          5,
          `work does not end:\n${users.live.map((one) => `${one.id}: ${why(one).message}`).join("\n")}`,
        );
      }
      before = now;
    }
    timeline.runUntil(() => false, 1500);
    for (const id of [...promises.accepted.keys(), ...promises.submitted])
      if (disk.record(id)?.state !== "ended") promises.broken(6, `the end of ${id} is not stored.`);
  }

  expectCleanShutdown() {
    const { timeline, users, hardware, promises } = this;
    this.daemon.send({ type: "shutdown", drain: true, all: true });
    if (!timeline.runUntil(() => this.daemon.state.shuttingDown && users.live.length === 0, HOUR_MS))
      promises.broken(3, `a shutdown leaves ${users.live.map(({ name }) => name)}.`);
    if (hardware.living.length > 0) promises.broken(2, "a process outlives the shutdown.");
  }
}
