/** What a submission or a load may ask for, by who sends it. */
import { fail } from "../core/problem.js";
import type { OnConflict } from "../core/workload.js";
import type { Daemon } from "../daemon/daemon.js";
import type { Request } from "../daemon/submissions.js";
import { type Actor, isAdmin, requireScope } from "../users/actor.js";

/** A network of another name may be another container's. */
const OPEN_NETWORKS = [null, "host", "bridge", "none"];

/** For the core, which alone knows what is in the way. */
export function limitsOn(daemon: Daemon, actor: Actor, onConflict: OnConflict): { limitedTo?: string } {
  if (onConflict === "best_effort") requireScope(actor, "admin", "force best_effort");
  return isAdmin(actor) || !daemon.parts.users.isSystem ? {} : { limitedTo: actor.account.name };
}

/** Checks a request against the actor's rights, and adds what it has to be held to. */
export async function authorize(daemon: Daemon, actor: Actor, request: Request): Promise<Request> {
  const { users } = daemon.parts;
  const { task, details, priority } = request;
  if (priority > 0) requireScope(actor, "admin", "raise a priority");
  if (!task.adopted) Object.assign(task, limitsOn(daemon, actor, task.onConflict));
  if (!users.isSystem || !details.container || isAdmin(actor)) return request;
  if (!(await users.mayUseContainers(actor.account)))
    fail(
      "forbidden",
      `${actor.account.name} may not run containers here: a system-wide daemon's runtime works as root.`,
      "Ask an admin to list you in `users.containers`, or run rootless Podman as a plain command.",
    );
  if (details.container.user !== null) requireScope(actor, "admin", "choose a container's --user");
  if (!OPEN_NETWORKS.includes(details.container.network))
    requireScope(actor, "admin", "choose a network other than host, bridge or none");
  details.isConfined = true;
  return request;
}
