/**
 * The queue, arranged so that a decision costs the same however long it is. Jobs that are alike in
 * all but age share a lane, and only the first of a lane is planned for.
 */

import { Lane } from "./lane.js";
import { arrayIdOf } from "./task.js";
import type { Waiter } from "./workload.js";

/** How many lanes of one class are looked at. The rest wait for those ahead, as in Slurm's backfill. */
const DEPTH = 200;

/** The task of a queued job that simply waits its turn. Any other waiter has a lane and a class to itself. */
const waitingJobOf = ({ kind, task, lease }: Waiter) =>
  kind === "job" && task?.onConflict === "wait" && !lease ? task : undefined;

/** A key of everything that the planner looks at in a job, but for its age. */
function laneOf(waiter: Waiter): string {
  const { id, claim, owner, project, priority } = waiter;
  const task = waitingJobOf(waiter);
  if (!task) return `${id}`;
  const { timeLimitMs, notBeforeWallMs, needs, preemptible, preemptions, parent, array, container } = task;
  const terms = [timeLimitMs, notBeforeWallMs, needs, preemptible, preemptions, parent, container];
  return JSON.stringify([
    claim,
    owner,
    project,
    priority,
    terms,
    array?.limit && [array.limit, arrayIdOf(task)],
  ]);
}

/** Lanes of one class go by age alone. A job that waits for its start time or its runtime must not hide other jobs. */
function classOf(waiter: Waiter): string {
  const { id, claim, owner, project, priority } = waiter;
  const task = waitingJobOf(waiter);
  if (!task) return `${id}`;
  return JSON.stringify([
    owner,
    project,
    priority,
    claim.gpus === 0,
    task.notBeforeWallMs,
    task.container?.driver,
  ]);
}

/** Where a waiter is, or belongs, in a list that is in order of ID. */
function positionIn(list: readonly Waiter[], { id }: Waiter): number {
  let [low, high] = [0, list.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if ((list[middle] as Waiter).id < id) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** A lane, with the keys that all its waiters share. */
interface Place {
  lane: Lane;
  key: string;
  class: string;
}

export class Lanes {
  private readonly lanes = new Map<string, Place>();
  /** The first of each lane, by class. */
  private readonly classes = new Map<string, Waiter[]>();
  private readonly places = new Map<Waiter, Place>();

  /** A job that is held, or waits for other jobs or for its stopped client, is left out until that is over. */
  join(waiter: Waiter): void {
    const { task, isClientStopped, lease } = waiter;
    if (this.places.has(waiter) || task?.after.length || ((task?.isHeld || isClientStopped) && !lease))
      return;
    const key = laneOf(waiter);
    const place = this.lanes.get(key) ?? { lane: new Lane(), key, class: classOf(waiter) };
    const { head } = place.lane;
    this.lanes.set(key, place);
    this.places.set(waiter, place);
    place.lane.add(waiter);
    if (head && head.id < waiter.id) return;
    insert(this.classes, place.class, waiter);
    if (head) remove(this.classes, place.class, head);
  }

  leave(waiter: Waiter): void {
    const place = this.places.get(waiter);
    if (!place) return;
    const { lane } = place;
    const wasHead = lane.head === waiter;
    this.places.delete(waiter);
    lane.remove(waiter);
    if (!wasHead) return;
    if (lane.head) insert(this.classes, place.class, lane.head);
    else this.lanes.delete(place.key);
    remove(this.classes, place.class, waiter);
  }

  /** The waiters that the planner looks at. */
  heads(): Waiter[] {
    const all: Waiter[] = [];
    for (const heads of this.classes.values()) all.push(...heads.slice(0, DEPTH));
    return all;
  }

  /** The first waiter in the same lane, which may be this one. */
  headOf(waiter: Waiter): Waiter {
    return this.places.get(waiter)?.lane.head ?? waiter;
  }

  /** The first waiter in the same class. */
  leaderOf(waiter: Waiter): Waiter {
    return this.classes.get(this.places.get(waiter)?.class ?? "")?.[0] ?? waiter;
  }
}

function insert(lists: Map<string, Waiter[]>, key: string, waiter: Waiter): void {
  const list = lists.get(key) ?? [];
  list.splice(positionIn(list, waiter), 0, waiter);
  lists.set(key, list);
}

function remove(lists: Map<string, Waiter[]>, key: string, waiter: Waiter): void {
  const list = lists.get(key) ?? [];
  list.splice(positionIn(list, waiter), 1);
  if (list.length === 0) lists.delete(key);
}
