// The work itself, and what is measured of it. A scheduler only says when each thing starts, and on which card.
import { Timeline } from "../../test/sim/timeline.mjs";
import { percentile } from "../measure.mjs";
import { HOUR, MINUTE, SECOND, WEEK } from "./trace.mjs";

/** A job that is preempted goes on from its last checkpoint. A person gives up on a notebook that does not start. */
const CHECKPOINT_MS = 10 * MINUTE;
const PATIENCE_MS = 4 * HOUR;

export class Lab {
  timeline = new Timeline();
  startMs = this.timeline.nowMs;
  usefulMs = 0;
  loads = 0;
  parks = 0;
  jobsDone = 0;

  constructor(trace) {
    this.trace = structuredClone(trace);
    this.cards = Array.from({ length: trace.cards }, () => ({ tasks: new Set(), atMs: 0, timer: undefined }));
  }

  get nowMs() {
    return this.timeline.nowMs - this.startMs;
  }

  /** `scheduler` hears of `request`, `notebook` and `job`, and of `giveUp` for a notebook. */
  run(scheduler) {
    const { timeline, trace } = this;
    for (const request of trace.requests) timeline.after(request.atMs, () => scheduler.request(request));
    for (const job of trace.jobs) timeline.after(job.atMs, () => scheduler.job(job));
    for (const notebook of trace.notebooks) {
      timeline.after(notebook.atMs, () => scheduler.notebook(notebook));
      timeline.after(notebook.atMs + PATIENCE_MS, () => notebook.startedAtMs ?? scheduler.giveUp(notebook));
    }
    timeline.runUntil(() => false, WEEK);
    for (const card of this.cards) this.catchUp(card);
    // What still waits when the week ends has waited until then.
    const waits = (all, mostMs = Infinity) =>
      all.map(({ atMs, startedAtMs = WEEK }) => Math.min(mostMs, startedAtMs - atMs));
    return {
      "GPU time doing work, %": (100 * this.usefulMs) / (WEEK * trace.cards),
      "request wait p50, s": percentile(waits(trace.requests), 0.5) / SECOND,
      "request wait p99, s": percentile(waits(trace.requests), 0.99) / SECOND,
      "job wait p50, h": percentile(waits(trace.jobs), 0.5) / HOUR,
      "jobs done": this.jobsDone,
      "notebook wait p50, min": percentile(waits(trace.notebooks, PATIENCE_MS), 0.5) / MINUTE,
      loads: this.loads,
      parks: this.parks,
    };
  }

  load(model, onReady) {
    this.loads += 1;
    return this.timeline.after(this.trace.models[model].loadMs, onReady);
  }

  /** An engine batches its requests, so several at once keep the card no busier than one. */
  serve(request, index, engine, onEnd) {
    request.startedAtMs = this.nowMs;
    engine.inFlight = (engine.inFlight ?? 0) + 1;
    if (engine.inFlight === 1) engine.task = this.add(index, { busy: 1 });
    this.timeline.after(request.ms, () => {
      if (--engine.inFlight === 0) this.remove(engine.task);
      onEnd();
    });
  }

  openNotebook(notebook, index, onClose) {
    notebook.startedAtMs = this.nowMs;
    const task = this.add(index, { busy: notebook.busy });
    this.timeline.after(notebook.activeMs, () => this.remove(task));
    this.timeline.after(notebook.activeMs + notebook.forgottenMs, onClose);
  }

  /** Returns the way to take it off the card. Unless it `isParked`, it loses the work since its last checkpoint. */
  startJob(job, index, onEnd) {
    job.startedAtMs ??= this.nowMs;
    job.leftMs ??= job.ms;
    const task = this.add(index, { busy: job.busy, job, onEnd });
    return ({ isParked = false } = {}) => {
      if (!this.remove(task) || isParked) return;
      const lostMs = (job.ms - job.leftMs) % CHECKPOINT_MS;
      job.leftMs += lostMs;
      this.usefulMs -= lostMs * job.busy;
    };
  }

  add(index, task) {
    task.card = this.cards[index];
    this.change(task.card, () => task.card.tasks.add(task));
    return task;
  }

  remove(task) {
    return this.change(task.card, () => task.card.tasks.delete(task));
  }

  /** Past a whole card's time, all that shares it slows down alike. */
  catchUp(card) {
    const demand = [...card.tasks].reduce((sum, { busy }) => sum + busy, 0);
    const [elapsedMs, speed] = [this.nowMs - card.atMs, 1 / Math.max(1, demand)];
    this.usefulMs += elapsedMs * Math.min(1, demand);
    for (const { job } of card.tasks) if (job) job.leftMs -= elapsedMs * speed;
    card.atMs = this.nowMs;
    return speed;
  }

  change(card, edit) {
    this.catchUp(card);
    const result = edit();
    const speed = this.catchUp(card);
    const [next] = [...card.tasks].filter(({ job }) => job).sort((a, b) => a.job.leftMs - b.job.leftMs);
    this.timeline.cancel(card.timer);
    card.timer =
      next &&
      this.timeline.after(Math.ceil(Math.max(0, next.job.leftMs) / speed), () => {
        this.remove(next);
        this.jobsDone += 1;
        next.onEnd();
      });
    return result;
  }
}
