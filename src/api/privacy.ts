/** What a caller is told of work that is not theirs. Why a launch failed names its folder, program and mounts. */

import { firstLineOf } from "../common/problem.js";
import { type Actor, mayManage, type Owned } from "../users/actor.js";

interface Subject extends Owned {
  name: string;
}

type Described = Subject & { reason: string | null; message: string };

/** `cause` is the reason or the code that goes with the message. */
export function messageFor(actor: Actor, subject: Subject, cause: string | null, message: string): string {
  if (mayManage(actor, subject)) return message;
  return cause === "launch_failed"
    ? `${subject.name} could not be started. Its owner or an admin can see why.`
    : firstLineOf(message);
}

export const shownTo = <T extends Described>(actor: Actor, json: T): T =>
  mayManage(actor, json) ? json : { ...json, message: messageFor(actor, json, json.reason, json.message) };

export function* allShownTo<T extends Described>(actor: Actor, workloads: Iterable<T>): Iterable<T> {
  for (const json of workloads) yield shownTo(actor, json);
}
