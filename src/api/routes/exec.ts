/** Routes for `hotdesk exec`: a client starts one more command within a running job or session. */

import { fail, messageOf } from "../../common/problem.js";
import { nameOf } from "../../core/index.js";
import type { Actor } from "../../users/actor.js";
import * as answers from "../answers.js";
import { findOwn, refuseAsNotRunning, requireStartedByHotdesk } from "../find.js";
import * as requests from "../requests.js";
import type { AddRoute, ApiContext } from "../route.js";
import { ownProcess } from "../submission.js";
import { workloadJson } from "../views/workload.js";

export function execRoutes(route: AddRoute, { daemon }: ApiContext): void {
  async function findRunning(id: string, actor: Actor, pid: number) {
    // The environment may hold secrets, so it goes only to its owner's process on this machine.
    ownProcess(actor, pid);
    const workload = await findOwn(daemon, id, actor, "run a command in it");
    requireStartedByHotdesk(workload, "Use `hotdesk session` for a shell with a lease of its own.");
    const attempt = daemon.attemptOf(workload);
    if (!attempt || workload.phase.name !== "running") refuseAsNotRunning(workload);
    return { workload, attempt };
  }

  route("POST", "/workloads/{id}/exec", {
    summary:
      "Returns what the owner's client needs to run a command in the workload's lease, folder and environment",
    input: requests.exec,
    answer: answers.exec,
    async handle({ id, input: { client_pid, command, tty }, actor, audit }) {
      const { workload, attempt } = await findRunning(id, actor, client_pid);
      const { env, cwd, umask } = attempt.execContext;
      const inContainer = await attempt
        .createExec(command, tty)
        ?.catch((error) =>
          fail(
            "launch_failed",
            `No command can be started in its container: ${messageOf(error)}.`,
            "See `hotdesk doctor`.",
          ),
        );
      audit(`ran a command in ${nameOf(workload)}`);
      const variables = Object.entries(inContainer ? {} : env).flatMap(([name, value]) =>
        value === undefined ? [] : [[name, value]],
      );
      return {
        attempt_token: attempt.token,
        env: Object.fromEntries(variables),
        cwd,
        umask,
        container_exec: inContainer ?? null,
      };
    },
    handleFleetJob: ({ id, actor }, fleet) => fleet.requireHere(id, actor),
  });
  route("POST", "/workloads/{id}/exec-attach", {
    summary:
      "Registers the process that a client created for `exec`. The process then counts as part of the job, and ends with the job",
    input: requests.attach,
    answer: answers.workload,
    async handle({ id, input, actor }) {
      const { workload, attempt } = await findRunning(id, actor, input.pid);
      if (attempt.token !== input.attempt_token) fail("not_live", "That attempt is over.", "Try again.");
      await attempt.join(input.pid);
      return workloadJson(daemon, workload);
    },
    handleFleetJob: ({ id, actor }, fleet) => fleet.requireHere(id, actor),
  });
}
