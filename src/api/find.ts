/** Finds the live workload that a request is about, if its sender may act on it. */

import { fail } from "../common/problem.js";
import { idOf, nameOf, type Workload } from "../core/index.js";
import type { Daemon } from "../daemon/daemon.js";
import { type Actor, describeOwner, owns, requireOwner } from "../users/actor.js";
import { requireOwnIfNamed } from "./rights.js";
import { invalid } from "./route.js";

/** `action` completes "only its owner or an admin may …". */
export async function findLive(daemon: Daemon, id: string, actor: Actor, action: string): Promise<Workload> {
  await daemon.settled();
  const { live, record } = daemon.lookUp(id, actor.account);
  if (record) requireOwner(actor, record, action);
  requireOwnIfNamed(daemon, actor, id, record);
  if (live[0]) return live[0];
  const hint = record?.task ? `Start it again, or try \`hotdesk rerun ${record.id}\`.` : "Load it first.";
  return fail("not_live", record?.message ?? `${id} is not loaded.`, hint);
}

/** Not even an admin starts a process for someone else. */
export async function findOwn(daemon: Daemon, id: string, actor: Actor, action: string): Promise<Workload> {
  await daemon.settled();
  const { record } = daemon.lookUp(id, actor.account);
  if (daemon.parts.users.isSystem && record && !owns(actor.account, record))
    fail(
      "forbidden",
      `${record.name} (${record.id}) belongs to ${describeOwner(actor, record)}, and only its owner may ${action}.`,
      "Ask its owner.",
    );
  return findLive(daemon, id, actor, action);
}

export function requireStartedByHotdesk(workload: Workload, hint: string): void {
  if (!workload.task || workload.task.start === "none")
    invalid(`${nameOf(workload)} is not a job or a session that hotdesk has started.`, hint);
}

export function refuseAsNotRunning(workload: Workload): never {
  const message = `${nameOf(workload)} is ${workload.state}, and not running.`;
  return fail("not_live", message, `See \`hotdesk why ${idOf(workload)}\`.`);
}
