/** Checks submissions and loads against their sender's rights. */

import { formatDuration } from "../common/format.js";
import { fail } from "../common/problem.js";
import { accountKey, idOf, type OnConflict } from "../core/index.js";
import type { Daemon } from "../daemon/daemon.js";
import type { SubmissionRequest } from "../daemon/submissions/submissions.js";
import type { Details, WorkloadRecord } from "../store/records.js";
import { type Actor, describeOwner, isAdmin, owns, requireScope } from "../users/actor.js";

/** A network of another name may be another container's. */
const OPEN_NETWORKS = [null, "host", "bridge", "none"];

/** A workload that ignores SIGTERM keeps its room for its `--kill-after`, whoever stops it. */
const MOST_KILL_AFTER_MS = 5 * 60_000;

/** A name means one's own workload. To act on another's takes its ID, for an admin too. */
export function requireOwnIfNamed(
  daemon: Daemon,
  actor: Actor,
  idOrName: string,
  found: WorkloadRecord | undefined,
): void {
  if (!daemon.parts.users.isSystem || !found?.task || owns(actor.account, found)) return;
  if ([`${found.id}`, idOf(found)].includes(idOrName)) return;
  fail(
    "forbidden",
    `${found.name} (${found.id}) belongs to ${describeOwner(actor, found)}.`,
    "A name refers only to your own workloads. To act on this one, give its ID.",
  );
}

/** Says whose work a request may end. The core enforces that, as it alone knows what is in the way. */
export function limitsOn(daemon: Daemon, actor: Actor, onConflict: OnConflict): { limitedTo?: string } {
  if (onConflict === "best_effort") requireScope(actor, "admin", "force best_effort");
  const { name, uid } = actor.account;
  return isAdmin(actor) || !daemon.parts.users.isSystem ? {} : { limitedTo: accountKey(name, uid) };
}

export function requireMayPrioritize(actor: Actor, priority: number, earlier = 0): void {
  if (priority > Math.max(0, earlier)) requireScope(actor, "admin", "raise a priority");
}

/** A priority that an admin gave holds for that one run, on that one host. */
export const allowedPriority = (actor: Actor, priority: number): number =>
  isAdmin(actor) ? priority : Math.min(0, priority);

/** Makes a container run as its user, with no privileges. `refuse` is given whatever was asked beyond that. */
export function confineContainer(details: Details, refuse: (action: string) => void): void {
  if (!details.container) return;
  if (details.container.user !== null) refuse("choose a container's --user");
  if (!OPEN_NETWORKS.includes(details.container.network))
    refuse("choose a network other than host, bridge or none");
  details.isConfined = true;
}

/** Checks a request against the actor's rights, and adds what it has to be held to. */
export async function authorize(
  daemon: Daemon,
  actor: Actor,
  request: SubmissionRequest,
): Promise<SubmissionRequest> {
  const { users } = daemon.parts;
  const { task, details, claim, priority } = request;
  requireMayPrioritize(actor, priority);
  const mostMs = Math.max(daemon.config.killAfterMs.ofJob, MOST_KILL_AFTER_MS);
  if (users.isSystem && (task.killAfterMs ?? 0) > mostMs)
    requireScope(actor, "admin", `set a --kill-after above ${formatDuration(mostMs)}`);
  if (!task.adopted) Object.assign(task, limitsOn(daemon, actor, task.onConflict));
  if (users.isSystem && task.start !== "none") {
    // A size of 0 would be neither counted nor limited.
    const { defaults } = daemon.config;
    const memoryMib = claim.memoryMib || defaults.memoryMib;
    request.claim = { ...claim, memoryMib, centiCpus: claim.centiCpus || defaults.centiCpus };
  }
  if (!users.isSystem || !details.container || isAdmin(actor)) return request;
  if (!(await users.mayUseContainers(actor.account)))
    fail(
      "forbidden",
      `${actor.account.name} may not run containers here: a system-wide daemon's runtime works as root.`,
      "Ask an admin to list you in `users.containers`, or run rootless Podman as a plain command.",
    );
  confineContainer(details, (action) => requireScope(actor, "admin", action));
  return request;
}
