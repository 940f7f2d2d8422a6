/** Routes that make jobs, sessions and reservations, and let clients start them. */

import { fail, messageOf, ProblemError } from "../../common/problem.js";
import { describePartialCards, nameOf } from "../../core/index.js";
import type { SubmissionRequest, SubmissionResult } from "../../daemon/submissions/submissions.js";
import { linkTo } from "../../engines/jupyter.js";
import type { WorkloadRecord } from "../../store/records.js";
import { mapPages } from "../../system/slices.js";
import { requireOwner } from "../../users/actor.js";
import * as answers from "../answers.js";
import { findOwn } from "../find.js";
import type { FleetApi } from "../fleet.js";
import * as requests from "../requests.js";
import { rerunsOf, submitEach } from "../rerun.js";
import { authorize, requireOwnIfNamed } from "../rights.js";
import { type AddRoute, type ApiContext, invalid, type RouteCall, read } from "../route.js";
import * as changes from "../schemas/changes.js";
import { adoptionOf, requestOf } from "../submission.js";
import { termChangesOf } from "../term-changes.js";
import { subjectJson, workloadJson } from "../views/workload.js";

export const andMore = (ids: unknown[]): string => (ids.length > 1 ? ` and ${ids.length - 1} more` : "");

export function taskRoutes(route: AddRoute, context: ApiContext): void {
  const { daemon } = context;
  const { submissions } = daemon;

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

  async function rerun(records: WorkloadRecord[], call: RouteCall<changes.RerunRequest>) {
    const { actor, input } = call;
    for (const record of records) requireOwner(actor, record, "run it again");
    const asked = { ...input, changes: termChangesOf(daemon, input) };
    const verb = `ran ${records[0]?.id}${andMore(records)} again, as`;
    return submitEach(await rerunsOf(daemon, actor, records, asked), (request) =>
      accept(request, call, verb),
    );
  }

  async function rerunInFleet(ids: string[], call: RouteCall<changes.RerunRequest>, fleet: FleetApi) {
    const receipt = await fleet.rerun(
      ids,
      { ...call.input, changes: termChangesOf(daemon, call.input) },
      call.actor,
    );
    return auditFleetJob(call, `ran ${ids[0]}${andMore(ids)} again, as`, receipt);
  }

  route("POST", "/workloads", {
    summary:
      "Submits a job, session or reservation. Responds once the workload is stored or, for a reservation, granted",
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
          `There is no host "${host}": ${daemon.config.hostName} is not in a fleet.`,
          "Leave out --host, or add a `fleet` block to the config.",
        );
      return accept(requestOf(daemon, actor, input), call);
    },
  });
  route("POST", "/adopt", {
    summary: "Gives a running process a lease until it exits. hotdesk never signals the process",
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
    summary:
      "Submits a job again with the same command, folder and environment. The request may change its size and time limit",
    input: changes.rerun,
    answer: answers.receipt,
    async handle(call) {
      const { id, actor } = call;
      const { record } = daemon.lookUp(id, actor.account);
      if (!record) invalid(`${id} is a model.`, "Use `hotdesk load`.");
      requireOwnIfNamed(daemon, actor, id, record);
      return rerun([record], call);
    },
    handleFleetJob: (call, fleet) => rerunInFleet([call.id], call, fleet),
  });
  route("POST", "/rerun", {
    summary: "Submits several jobs again, as `rerun` does for one job",
    input: changes.rerunMany,
    answer: answers.receipt,
    async handle(call) {
      const ids = [...new Set(call.input.ids)];
      if (context.fleet && ids.every((id) => id.includes(":"))) return rerunInFleet(ids, call, context.fleet);
      return rerun(await mapPages(ids, (page) => page.flatMap((id) => daemon.lookUp(id).record ?? [])), call);
    },
  });
  route("GET", "/workloads/{id}/launch", {
    summary: "Returns the command and environment that a client needs to start the workload itself",
    needs: "submit",
    answer: answers.launch,
    async handle({ id, actor }) {
      const attempt = daemon.attemptOf(await findOwn(daemon, id, actor, "start it"));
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
      "Registers the process that a client created for the workload. The command may start after the response",
    input: requests.attach,
    answer: answers.workload,
    async handle({ id, input, actor }) {
      const workload = await findOwn(daemon, id, actor, "start it");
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
