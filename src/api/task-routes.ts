/** Routes that make jobs, sessions and reservations, and change their terms. */

import { formatDuration } from "../common/format.js";
import { fail, messageOf, ProblemError } from "../common/problem.js";
import { describePartialCards, nameOf, type Workload } from "../core/index.js";
import type { Receipt, Request } from "../daemon/submissions/submissions.js";
import { linkTo } from "../engines/jupyter.js";
import { type Actor, requireOwner } from "../users/actor.js";
import * as answers from "./answers.js";
import type { ApiContext } from "./machine-routes.js";
import { nestedRoutes } from "./nested-routes.js";
import * as requests from "./requests.js";
import { rerunOf } from "./rerun.js";
import { authorize, requireMayPrioritize, requireOwnIfNamed } from "./rights.js";
import { type Call, type Route, read, route } from "./route.js";
import { adoptionOf, requestOf } from "./submission.js";
import { subjectJson, workloadJson } from "./workload-view.js";

export function taskRoutes(service: ApiContext): Route[] {
  const { daemon } = service;
  const { submissions } = daemon;

  /** `deed` completes "only its owner or an admin may …". */
  async function liveOne(id: string, actor: Actor, deed: string): Promise<Workload> {
    await daemon.settled();
    const { live, record } = daemon.subject(id, actor.account);
    if (record) requireOwner(actor, record, deed);
    requireOwnIfNamed(daemon, actor, id, record);
    return (
      live[0] ??
      fail(
        "not_live",
        record?.message ?? `${id} is not loaded.`,
        record?.task ? `Start it again, or try \`hotdesk rerun ${record.id}\`.` : "Load it first.",
      )
    );
  }

  /** Not even an admin starts a process for someone else. */
  const ownOne = (id: string, actor: Actor) =>
    liveOne(id, daemon.parts.users.isSystem ? { ...actor, scope: "submit" } : actor, "start it");

  async function accept(request: Request, { actor, did, signal }: Call<unknown>, verb = "submitted") {
    const receipt = await submissions.submit(await authorize(daemon, actor, request));
    const { ids, within, first } = receipt;
    if (first && !within)
      did(`${verb} the ${first.kind} ${nameOf(first)}${ids.length > 1 ? ` and ${ids.length - 1} more` : ""}`);
    return receiptOf(receipt, signal);
  }

  async function receiptOf(receipt: Receipt, signal: AbortSignal): Promise<answers.ReceiptJson> {
    const { ids, within, first } = receipt;
    await submissions.decided(receipt, signal);
    const workload = first ? workloadJson(daemon, first) : subjectJson(daemon, daemon.subject(`${ids[0]}`));
    const notice = first && !within ? describePartialCards(daemon.state, first) : undefined;
    return { ids: ids.map(String), workload, within, ...(notice && { notice }) };
  }

  return [
    route({
      method: "POST",
      path: "/workloads",
      summary:
        "Submits a job, a session or a reservation. Answers once it is stored; a reservation, once it is granted",
      input: requests.submit,
      answer: answers.receipt,
      async handle(call) {
        const { input, request, actor } = call;
        input.idempotency_key ??= read(requests.idempotencyHeader, request.headers)["idempotency-key"];
        const host = input.kind === "job" ? input.host : undefined;
        if (host !== undefined && service.fleet) {
          const asked = {
            ...(request.body as requests.SubmitRequest),
            idempotency_key: input.idempotency_key,
          };
          return noteFleetJob(call, "submitted", await service.fleet.submit(asked, actor));
        }
        if (host !== undefined && host !== "any" && host !== daemon.config.hostName)
          fail(
            "invalid_request",
            `There is no host "${host}": ${daemon.config.hostName} is in no fleet.`,
            "Leave out --host, or add a `fleet` block to the config.",
          );
        return accept(requestOf(daemon, actor, input), call);
      },
    }),
    route({
      method: "POST",
      path: "/adopt",
      summary: "Puts a running process on the ledger until it exits. It is never signalled",
      input: requests.adopt,
      answer: answers.receipt,
      async handle(call) {
        const { input, actor, signal } = call;
        await daemon.refresh(0);
        const known = submissions.holderOfProcess(input.pid);
        if (known) return receiptOf({ ids: [known.id], within: true, first: known }, signal);
        const receipt = await accept(adoptionOf(daemon, actor, input), call, "adopted");
        // Until the next reading, its memory would count as foreign use too.
        await daemon.refresh(0);
        return receipt;
      },
    }),
    route({
      method: "POST",
      path: "/workloads/{id}/rerun",
      summary: "Submits it again, with the same command, folder, environment and size",
      input: requests.rerun,
      answer: answers.receipt,
      async handle(call) {
        const { id, input, actor } = call;
        const { record } = daemon.subject(id, actor.account);
        if (!record) fail("invalid_request", `${id} is a model.`, "Use `hotdesk load`.");
        requireOwner(actor, record, "run it again");
        requireOwnIfNamed(daemon, actor, id, record);
        return accept(rerunOf(daemon, actor, record, input.after), call, `ran ${record.id} again, as`);
      },
      ofFleet: async (call, fleet) =>
        noteFleetJob(
          call,
          `ran ${call.id} again, as`,
          await fleet.rerun(call.id, call.input.after, call.actor),
        ),
    }),
    route({
      method: "PATCH",
      path: "/workloads/{id}",
      summary: "Changes its priority",
      input: requests.update,
      answer: answers.workload,
      async handle({ id, input: { priority }, actor, did }) {
        const workload = await liveOne(id, actor, "change its priority");
        requireMayPrioritize(actor, priority, workload.priority);
        await daemon.send({ type: "reprioritize", id: workload.id, priority });
        did(`set the priority of ${nameOf(workload)} to ${priority}`);
        return workloadJson(daemon, workload);
      },
      async ofFleet({ id, input: { priority }, actor, did }, fleet) {
        const workload = await fleet.amend(id, priority, actor);
        if (workload) did(`set the priority of ${workload.name} (${id}) to ${priority}`);
        return workload;
      },
    }),
    route({
      method: "POST",
      path: "/workloads/{id}/extend",
      summary: "Keeps a lease, as far as its lifetime allows, or moves a job's time limit",
      input: requests.extend,
      answer: answers.workload,
      async handle({ id, input: { by = null }, actor, did }) {
        const workload = await liveOne(id, actor, "extend it");
        await daemon.callers.extend({
          id: workload.id,
          byMs: by,
          maxTimeMs: daemon.config.defaults.maxTimeMs,
        });
        did(`extended ${nameOf(workload)}${by === null ? "" : ` by ${formatDuration(by)}`}`);
        return workloadJson(daemon, workload);
      },
      ofFleet: ({ id, actor }, fleet) => fleet.amend(id, undefined, actor),
    }),
    route({
      method: "GET",
      path: "/workloads/{id}/launch",
      summary: "The environment of its lease, and how a client starts it",
      needs: "submit",
      answer: answers.launch,
      async handle({ id, actor }) {
        const attempt = daemon.attemptOf(await ownOne(id, actor));
        const plan = await attempt?.planned;
        if (!attempt || !plan)
          fail("not_live", `${id} holds no lease now.`, "Ask again once it is starting.");
        const exit_file = daemon.parts.drivers.process.exitFileOf(attempt.token);
        return {
          attempt_token: attempt.token,
          command: plan.argv,
          env: plan.env,
          exit_file,
          container: attempt.container
            ? { ...attempt.container, ...(daemon.parts.users.isSystem && { socket: null }) }
            : null,
          link: plan.notebook && linkTo(plan.notebook),
        };
      },
    }),
    route({
      method: "POST",
      path: "/workloads/{id}/attach",
      summary:
        "Hands over the process that a client has made for it. The command may start once this has answered",
      input: requests.attach,
      answer: answers.workload,
      async handle({ id, input, actor }) {
        const workload = await ownOne(id, actor);
        const attempt = daemon.attemptOf(workload);
        if (attempt?.token !== input.attempt_token || workload.task?.start !== "client")
          fail("not_live", "That attempt is over.", "Wait for the next.");
        await attempt.attach(input.pid).catch((error) => {
          if (error instanceof ProblemError) throw error;
          fail(
            "launch_failed",
            `${workload.name} could not be started: ${messageOf(error)}.`,
            "Run it on the daemon's own machine, outside any container.",
          );
        });
        return workloadJson(daemon, workload);
      },
    }),
    ...nestedRoutes(daemon),
  ];
}

function noteFleetJob(
  { did }: Call<unknown>,
  verb: string,
  receipt: answers.ReceiptJson,
): answers.ReceiptJson {
  const { ids, workload } = receipt;
  did(
    `${verb} the job ${workload.name} (${workload.id})${ids.length > 1 ? ` and ${ids.length - 1} more` : ""}`,
  );
  return receipt;
}
