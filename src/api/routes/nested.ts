/** Routes for a `hotdesk run` that was accepted into the lease that it was started in. */

import { fail } from "../../common/problem.js";
import { idOf } from "../../core/index.js";

import { leaseEnvironmentOf } from "../../daemon/launch/environment.js";
import { nestedKeyOf } from "../../daemon/submissions/nested-runs.js";
import type { Actor } from "../../users/actor.js";
import * as answers from "../answers.js";
import * as requests from "../requests.js";
import type { AddRoute, ApiContext } from "../route.js";
import { ownProcess } from "../submission.js";

export function nestedRoutes(route: AddRoute, { daemon }: ApiContext): void {
  async function find(id: string, actor: Actor, pid: number) {
    const key = nestedKeyOf(ownProcess(actor, pid));
    await daemon.settled();
    const holder = [...daemon.state.holders].find((one) => idOf(one) === id);
    return { key, holder, run: () => holder?.lease?.nested?.find((one) => one.key === key) };
  }

  route("POST", "/workloads/{id}/nested", {
    summary:
      "Returns the environment for a nested command's share of this lease. With `wait`, responds once the share is granted",
    input: requests.nested,
    answer: answers.nested,
    async handle({ id, input, actor, signal }) {
      // The run before this one may have only just ended, and the next poll would find that too late.
      daemon.nestedRuns.check();
      const { holder, run } = await find(id, actor, input.client_pid);
      if (run()?.claim.gpus) await daemon.firstReading();
      if (input.wait) await daemon.until(() => run()?.share !== null || holder?.stop !== undefined, signal);
      const [found, attempt] = [run(), holder && daemon.attemptOf(holder)];
      if (!found || !holder || !attempt || holder.stop)
        fail("not_live", `The lease of ${id} has ended.`, "Run it again, for a lease of its own.");
      if (!found.share) return { env: null };
      const given = leaseEnvironmentOf(daemon.state, holder, { claim: found.claim, share: found.share });
      return { env: await attempt.nestedEnvironment(given, found, input.env) };
    },
  });
  route("POST", "/workloads/{id}/nested-end", {
    summary:
      "Releases a nested command's share of this lease, once the command and all its child processes have exited",
    input: requests.nestedEnd,
    answer: answers.nested,
    async handle({ id, input, actor }) {
      const { holder, key } = await find(id, actor, input.client_pid);
      if (holder) daemon.nestedRuns.endIfGone(holder.lease.token, key);
      await daemon.settled();
      return { env: null };
    },
  });
}
