/** A fleet job as JSON. Any host can make it, from the job's record and the registry. */
import type { WhyJson, WorkloadJson } from "../../api/answers.js";
import { statedClaimJson, useJson } from "../../api/views/workload.js";
import { formatDuration, formatList } from "../../common/format.js";
import { describeClaim } from "../../core/index.js";
import { iso } from "../../system/time.js";
import { type Host, hostNamed, isPresent } from "../hosts/row.js";
import { type FleetJob, mayRetryElsewhere } from "../job.js";
import { fitOf, hostsFor } from "./fit.js";
import { hasLostOwner, ownerOf } from "./former-owners.js";

export interface FleetSnapshot {
  /** This host's name. */
  self: string;
  hosts: Host[];
  /** Why `hosts` may be out of date. */
  error: string | null;
  wallMs: number;
}

/** Why what is shown of a job may no longer be so. */
function warningOf(job: FleetJob, { hosts, error }: FleetSnapshot) {
  const { name, origin, offer, abandoned, end } = job;
  if (end) return null;
  if (error) return `${error} This is what was last known.`;
  if (!isPresent(hostNamed(hosts, origin)))
    return `The host that it was submitted on, ${origin}, is away. This is what was last known.`;
  if (offer && !isPresent(hostNamed(hosts, offer.host)))
    return `${offer.host} is away, and ${name} may be running there. ${mayRetryElsewhere(job) ? "Once that host is silent, it is tried on any other that can take it." : "It is not run elsewhere meanwhile."}`;
  const earlier = formatList([...new Set(abandoned.map(({ host }) => host))]);
  return earlier ? `An earlier attempt may still be running on ${earlier}, so two may overlap.` : null;
}

function reasonOf(job: FleetJob, { hosts, wallMs }: FleetSnapshot) {
  const { name, offer, end, after, notBeforeMs, array } = job;
  const because = (code: string, message: string, hint: string | null = null) => ({ code, message, hint });
  if (end) return because(end.reason, end.message);
  if (offer) {
    const { host, order, seen } = offer;
    if (order === "stop") return because("stopping", `${name} is being stopped on ${host}.`);
    if (order === "withdraw") return because("moving", `${name} is being moved from ${host}.`);
    if (!seen) return because("offered", `${name} has been sent to ${host}, which has not answered yet.`);
    const { state, started_at, message } = seen.workload;
    if (state === "running" && started_at) {
      const ranMs = wallMs - Date.parse(started_at) - (seen.parkedMs ?? 0);
      return because("running", `${name} has run on ${host} for ${formatDuration(ranMs)}.`);
    }
    // The host is named, as a plain number in its message is an ID on that host.
    return because(seen.code, `On ${host}: ${message}`, seen.hint && `On ${host}: ${seen.hint}`);
  }
  if (hasLostOwner(job, hosts))
    return because(
      "owner_gone",
      `${name} waits, as its owner's account is gone from ${job.origin}.`,
      "An admin can stop it.",
    );
  if (job.isHeld)
    return because("held", `${name} is held.`, `Let it run with \`hotdesk update ${job.id} --release\`.`);
  const awaited = [...after.slice(0, 10), ...(job.sharesAfter ? ["the rest of its --after"] : [])];
  if (after.length > 0)
    return because(
      "dependency",
      `${name} waits for ${formatList(awaited)} to ${job.afterAny ? "end" : "complete"}.`,
    );
  const leftMs = (notBeforeMs ?? 0) - wallMs;
  if (leftMs > 0)
    return because("start_time", `${name} starts in ${formatDuration(leftMs)} at the earliest.`);
  const fits = hostsFor(job, hosts).map((host) => ({ host: host.row.name, ...fitOf(job, host, wallMs) }));
  const open = fits.flatMap((fit) => ("options" in fit ? fit.host : []));
  if (open.length === 0) {
    const causes = fits.flatMap((fit) => ("cause" in fit ? fit.cause : [])).join(" ");
    const message = `No host can take ${name} now.\n${causes || `${job.host ?? "The fleet"} is silent.`}`;
    return because("no_host", message, "See `hotdesk hosts`. It waits until one can.");
  }
  const limit = array?.limit ? ` Its array runs ${array.limit} at a time.` : "";
  const message = `${name} needs ${describeClaim(job.claim)}, and waits its turn for ${open.join(" or ")}.`;
  return because("behind_waiter", `${message} There is no estimate of the wait.${limit}`);
}

const blockersOf = ({ end, offer, after }: FleetJob): string[] =>
  end ? [] : (offer?.seen?.workload.blocked_by ?? after);

export function whyOf(job: FleetJob, fleet: FleetSnapshot): Omit<WhyJson, "cause"> {
  const { code, message, hint } = reasonOf(job, fleet);
  const warning = warningOf(job, fleet);
  const text = warning ? `${message} ${warning}` : message;
  return { id: job.id, code, message: text, hint, blocked_by: blockersOf(job) };
}

/** The fields that a host's report supplies, for a job that has no report. */
const unreportedJson = ({ id, name, project, priority, claim, container }: FleetJob) => ({
  id,
  kind: "job" as const,
  name,
  project,
  priority,
  gpus: [],
  claim: statedClaimJson(claim),
  peak: useJson([]),
  notes: [],
  driver: container ? container.driver : ("process" as const),
  image: container?.image ?? null,
  wanted: false,
  parked_at: null,
  awaits_unpark: false,
  overran: false,
  best_effort: false,
  pinned: false,
  in_flight: 0,
  started_at: null,
  last_active_at: null,
});

export const stateOf = ({ end, offer }: FleetJob): WorkloadJson["state"] =>
  end ? "ended" : (offer?.seen?.workload.state ?? "queued");

export function jobJson(job: FleetJob, fleet: FleetSnapshot): WorkloadJson {
  const { offer, end, past } = job;
  const seen = end ? end.last : offer?.seen?.workload;
  const { code, message } = reasonOf(job, fleet);
  const state = stateOf(job);
  const reported = seen ?? unreportedJson(job);
  const { owner, uid } = ownerOf(job, fleet);
  // Each field is named, as V8 is several times slower to add fields to an object that a spread has made.
  return {
    id: reported.id,
    kind: reported.kind,
    name: reported.name,
    project: reported.project,
    priority: reported.priority,
    gpus: reported.gpus,
    claim: reported.claim,
    peak: reported.peak,
    notes: reported.notes,
    driver: reported.driver,
    image: reported.image,
    wanted: reported.wanted,
    parked_at: reported.parked_at,
    awaits_unpark: reported.awaits_unpark,
    overran: reported.overran,
    best_effort: reported.best_effort,
    pinned: reported.pinned,
    in_flight: reported.in_flight,
    started_at: reported.started_at,
    last_active_at: reported.last_active_at,
    owner,
    uid,
    host: offer?.host ?? seen?.host ?? past.at(-1)?.host ?? job.host ?? "any",
    state,
    reason: end?.reason ?? seen?.reason ?? null,
    message,
    wait_code: state === "queued" ? code : null,
    warning: warningOf(job, fleet) ?? (end ? null : (seen?.warning ?? null)),
    exit_code: end?.exitCode ?? null,
    attempt: (past.at(-1)?.number ?? 0) + (offer?.seen?.workload.attempt ?? 0),
    array_id: job.array?.id ?? null,
    array_index: job.array?.index ?? null,
    array_limit: job.array?.limit ?? null,
    params: job.params ?? null,
    time_limit_seconds:
      (seen?.started_at ? seen.time_limit_seconds : job.timeLimitMs && job.timeLimitMs / 1000) ?? null,
    used: offer?.seen?.workload.used ?? useJson([]),
    blocked_by: blockersOf(job),
    created_at: iso(job.createdAtMs),
    ended_at: iso(end?.atMs ?? null),
    expires_at: offer?.seen?.workload.expires_at ?? null,
  };
}
