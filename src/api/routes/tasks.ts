/** Routes that make jobs, sessions and reservations, and change their terms. */

import { formatDuration } from "../../common/format.js";
import { fail, messageOf, ProblemError } from "../../common/problem.js";
import { describePartialCards, nameOf, type Workload } from "../../core/index.js";
import type { SubmissionRequest, SubmissionResult } from "../../daemon/submissions/submissions.js";
import { linkTo } from "../../engines/jupyter.js";
import { type Actor, requireOwner, requireScope } from "../../users/actor.js";
import * as answers from "../answers.js";

import * as requests from "../requests.js";
import { rerunOf } from "../rerun.js";
import { authorize, requireMayPrioritize, requireOwnIfNamed } from "../rights.js";
import { type AddRoute, type ApiContext, invalid, type RouteCall, read } from "../route.js";
import { adoptionOf, requestOf } from "../submission.js";
import { subjectJson, workloadJson } from "../views/workload.js";

const andMore = (ids: unknown[]): string => (ids.length > 1 ? ` and ${ids.length - 1} more` : "");

export function taskRoutes(route: AddRoute, context: ApiContext): void {
  const { daemon } = context;
  const { submissions } = daemon;

  /** `action` completes "only its owner or an admin may …". */
  async function findLive(id: string, actor: Actor, action: string): Promise<Workload> {
    await daemon.settled();
    const { live, record } = daemon.lookUp(id, actor.account);
    if (record) requireOwner(actor, record, action);
    requireOwnIfNamed(daemon, actor, id, record);
    if (live[0]) return live[0];
    const hint = record?.task ? `Start it again, or try \`hotdesk rerun ${record.id}\`.` : "Load it first.";
    return fail("not_live", record?.message ?? `${id} is not loaded.`, hint);
  }

  async function findToPark(id: string, actor: Actor, verb: string): Promise<Workload> {
    const workload = await findLive(id, actor, `${verb} it`);
    if (!workload.task && daemon.parts.users.isSystem) requireScope(actor, "admin", `${verb} a model`);
    return workload;
  }

  /** Not even an admin starts a process for someone else. */
  const findOwn = (id: string, actor: Actor) =>
    findLive(id, daemon.parts.users.isSystem ? { ...actor, scope: "submit" } : actor, "start it");

  async function accept(request: SubmissionRequest, { actor, audit, signal }: RouteCall, verb = "submitted") {
    const receipt = await submissions.submit(await authorize(daemon, actor, request));
    const { ids, within, first } = receipt;
    if (first && !within) audit(`${verb} the ${first.kind} ${nameOf(first)}${andMore(ids)}`);
    return receiptOf(receipt, signal);
  }

  async function receiptOf(receipt: SubmissionResult, signal: AbortSignal): Promise<answers.ReceiptJson> {
    const { ids, within, first } = receipt;
    await submissions.decided(receipt, signal);
    const workload = first ? workloadJson(daemon, first) : subjectJson(daemon, daemon.lookUp(`${ids[0]}`));
    const notice = first && !within ? describePartialCards(daemon.state, first) : undefined;
    return { ids: ids.map(String), workload, within, ...(notice && { notice }) };
  }

  route("POST", "/workloads", {
    summary:
      "Submits a job, a session or a reservation. Answers once it is stored; a reservation, once it is granted",
    input: requests.submit,
    answer: answers.receipt,
    async handle(call) {
      const { input, request, actor } = call;
      input.idempotency_key ??= read(requests.idempotencyHeader, request.headers)["idempotency-key"];
      const host = input.kind === "job" ? input.host : undefined;
      if (host !== undefined && context.fleet) {
        const body = request.body as requests.SubmitRequest;
        const asked = { ...body, idempotency_key: input.idempotency_key };
        return auditFleetJob(call, "submitted", await context.fleet.submit(asked, actor));
      }
      if (host !== undefined && host !== "any" && host !== daemon.config.hostName)
        invalid(
          `There is no host "${host}": ${daemon.config.hostName} is in no fleet.`,
          "Leave out --host, or add a `fleet` block to the config.",
        );
      return accept(requestOf(daemon, actor, input), call);
    },
  });
  route("POST", "/adopt", {
    summary: "Puts a running process on the ledger until it exits. It is never signalled",
    input: requests.adopt,
    answer: answers.receipt,
    async handle(call) {
      const { input, actor, signal } = call;
      await daemon.refresh(0);
      const known = submissions.holderOfProcess(input.pid);
      if (known) return receiptOf({ ids: [known.id], within: true, first: known }, signal);
      const receipt = await accept(adoptionOf(daemon, actor, input), call, "adopted");
      // Until the next reading, the process's memory would count as foreign use too.
      await daemon.refresh(0);
      return receipt;
    },
  });
  route("POST", "/workloads/{id}/rerun", {
    summary: "Submits it again, with the same command, folder, environment and size",
    input: requests.rerun,
    answer: answers.receipt,
    async handle(call) {
      const { id, input, actor } = call;
      const { record } = daemon.lookUp(id, actor.account);
      if (!record) invalid(`${id} is a model.`, "Use `hotdesk load`.");
      requireOwner(actor, record, "run it again");
      requireOwnIfNamed(daemon, actor, id, record);
      return accept(rerunOf(daemon, actor, record, input.after), call, `ran ${record.id} again, as`);
    },
    async handleFleetJob(call, fleet) {
      const receipt = await fleet.rerun(call.id, call.input.after, call.actor);
      return auditFleetJob(call, `ran ${call.id} again, as`, receipt);
    },
  });
  route("PATCH", "/workloads/{id}", {
    summary: "Changes its priority",
    input: requests.update,
    answer: answers.workload,
    async handle({ id, input: { priority }, actor, audit }) {
      const workload = await findLive(id, actor, "change its priority");
      requireMayPrioritize(actor, priority, workload.priority);
      await daemon.send({ type: "reprioritize", id: workload.id, priority });
      audit(`set the priority of ${nameOf(workload)} to ${priority}`);
      return workloadJson(daemon, workload);
    },
    async handleFleetJob({ id, input: { priority }, actor, audit }, fleet) {
      const workload = await fleet.amend(id, priority, actor);
      if (workload) audit(`set the priority of ${workload.name} (${id}) to ${priority}`);
      return workload;
    },
  });
  route("POST", "/workloads/{id}/extend", {
    summary: "Keeps a lease, as far as its lifetime allows, or moves a job's time limit",
    input: requests.extend,
    answer: answers.workload,
    async handle({ id, input: { by = null }, actor, audit }) {
      const workload = await findLive(id, actor, "extend it");
      const { maxTimeMs } = daemon.config.defaults;
      await daemon.callers.extend({ id: workload.id, byMs: by, maxTimeMs });
      audit(`extended ${nameOf(workload)}${by === null ? "" : ` by ${formatDuration(by)}`}`);
      return workloadJson(daemon, workload);
    },
    handleFleetJob: ({ id, actor }, fleet) => fleet.amend(id, undefined, actor),
  });
  route("POST", "/workloads/{id}/park", {
    summary: "Moves it off its card until `unpark`. Answers once the card shows that its memory has gone",
    answer: answers.workload,
    async handle({ id, actor, audit, signal }) {
      const workload = await findToPark(id, actor, "park");
      audit(`asked to park ${nameOf(workload)}`);
      await daemon.park(workload, signal);
      return workloadJson(daemon, workload);
    },
    handleFleetJob: ({ id, actor }, fleet) => fleet.amend(id, undefined, actor),
  });
  route("POST", "/workloads/{id}/unpark", {
    summary: "Lets it return to its card. It stays `parked` until there is room",
    answer: answers.workload,
    async handle({ id, actor, audit, signal }) {
      const workload = await findToPark(id, actor, "unpark");
      if (!workload.lease)
        fail(
          "not_live",
          `${nameOf(workload)} is queued, and not parked.`,
          `See \`hotdesk why ${workload.id}\`.`,
        );
      if (workload.parked || workload.lease.parking?.awaitsUnpark) audit(`unparked ${nameOf(workload)}`);
      await daemon.send({ type: "unpark", id: workload.id });
      // A copy that is under way is finished first, and until then the workload shows as running.
      await daemon.until(() => workload.phase.name !== "parking", signal);
      await daemon.checked(workload);
      return workloadJson(daemon, workload);
    },
    handleFleetJob: ({ id, actor }, fleet) => fleet.amend(id, undefined, actor),
  });
  route("GET", "/workloads/{id}/launch", {
    summary: "The environment of its lease, and how a client starts it",
    needs: "submit",
    answer: answers.launch,
    async handle({ id, actor }) {
      const attempt = daemon.attemptOf(await findOwn(id, actor));
      const plan = await attempt?.planned;
      if (!attempt || !plan) fail("not_live", `${id} holds no lease now.`, "Ask again once it is starting.");
      const { drivers, users } = daemon.parts;
      return {
        attempt_token: attempt.token,
        command: plan.argv,
        env: plan.env,
        exit_file: drivers.process.exitFileOf(attempt.token),
        container: attempt.container
          ? { ...attempt.container, ...(users.isSystem && { socket: null }) }
          : null,
        link: plan.notebook && linkTo(plan.notebook),
      };
    },
  });
  route("POST", "/workloads/{id}/attach", {
    summary:
      "Hands over the process that a client has made for it. The command may start once this has answered",
    input: requests.attach,
    answer: answers.workload,
    async handle({ id, input, actor }) {
      const workload = await findOwn(id, actor);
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
  });
}

function auditFleetJob(
  { audit }: RouteCall,
  verb: string,
  receipt: answers.ReceiptJson,
): answers.ReceiptJson {
  const { ids, workload } = receipt;
  audit(`${verb} the job ${workload.name} (${workload.id})${andMore(ids)}`);
  return receipt;
}
