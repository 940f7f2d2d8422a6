/** Stops fleet jobs, whatever their origins, and waits until they have ended. */
import type { ChosenJob } from "../../api/fleet.js";
import { fail } from "../../common/problem.js";
import { pauseIfMany } from "../../system/slices.js";
import { pollUntil } from "../../system/time.js";
import type { FleetNetwork } from "../hosts/network.js";
import { isPresent } from "../hosts/row.js";
import { describe, type FleetJob, idsOf } from "../job.js";
import type { JobFinder } from "./job-finder.js";
import { stateOf } from "./job-view.js";
import type { OriginLoop } from "./loop.js";

/** A request that no origin confirms is sent again this often. */
const RESEND_MS = 2000;

/** Jobs are chosen for a stop in slices, and one that starts meanwhile must no longer show as queued. */
export class ChosenFleetJob implements ChosenJob {
  readonly id: string;
  readonly name: string;
  readonly project: string | null;

  constructor(readonly job: FleetJob) {
    this.id = job.id;
    this.name = job.name;
    this.project = job.project;
  }

  get state(): ChosenJob["state"] {
    return stateOf(this.job);
  }
}

export async function stopJobs(
  origin: OriginLoop,
  finder: JobFinder,
  jobs: FleetJob[],
  stopMessage: string,
  signal: AbortSignal,
): Promise<void> {
  const { network } = origin;
  const own: FleetJob[] = [];
  let foreign: FleetJob[] = [];
  for (const job of jobs)
    (job.origin === network.options.name || finder.isOwn(job.id) ? own : foreign).push(job);
  if (own.length > 0) await origin.cancel(own, stopMessage);
  await pauseIfMany(own);
  let sentAtMs = 0;
  const haveEnded = async () => {
    foreign = (await finder.findAll(idsOf(foreign))).filter(({ end }) => !end);
    // This origin's own jobs change in place. A lookup could fail, as a stop of very many pushes some out of the history.
    const left = [...own.filter(({ end }) => !end), ...foreign];
    if (!left[0]) return true;
    if (network.valkey.fault)
      fail(
        "fleet_unavailable",
        `${network.valkey.fault.message} ${describe(left[0])} is not known to be gone.`,
        foreign.length === 0
          ? "The stop is stored, and is passed on when Valkey is back."
          : "Try again when it is back.",
      );
    await requireOrigins(network, foreign, stopMessage);
    if (Date.now() - sentAtMs > RESEND_MS) {
      sentAtMs = Date.now();
      for (const host of new Set(foreign.map((job) => job.origin))) {
        const ids = idsOf(foreign.filter((job) => job.origin === host));
        await network.send(host, { type: "cancel", ids, stopMessage });
      }
    }
    const stuck = left.find(({ offer }) => offer?.seen?.workload.state === "stuck")?.offer;
    if (stuck)
      fail(
        "stuck",
        `On ${stuck.host}: ${stuck.seen?.workload.message}`,
        "Kill its remaining processes by hand.",
      );
    return false;
  };
  await pollUntil(haveEnded, { signal });
}

/** Only its origin can end a job. If that is away, stops the attempt on its target, and then fails. */
async function requireOrigins(network: FleetNetwork, jobs: FleetJob[], stopMessage: string): Promise<void> {
  const orphans = jobs.filter(({ origin }) => !isPresent(network.registry.host(origin)));
  const [first] = orphans;
  if (!first) return;
  for (const { host, token } of orphans.flatMap(({ offer }) => offer ?? []))
    await network.send(host, { type: "orders", orders: [{ token, order: "stop", stopMessage }] });
  fail(
    "fleet_unavailable",
    `${first.origin}, the origin of ${describe(first)}, is away.${first.offer ? ` ${first.offer.host} has been told to stop it.` : ""}`,
    orphans.every(({ offer }) => offer)
      ? `It is shown as cancelled once ${first.origin} is back.`
      : `Jobs that are queued at ${first.origin} can be cancelled only when that host is back.`,
  );
}
