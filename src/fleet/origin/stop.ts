/** Stops fleet jobs, whatever their origins, and waits until they have ended. */
import { fail } from "../../common/problem.js";
import { pollUntil } from "../../system/time.js";
import { isPresent } from "../hosts/row.js";
import { describe, type FleetJob } from "../job.js";
import type { Member } from "../member.js";
import type { JobFinder } from "./job-finder.js";

/** A request that no origin confirms is sent again this often. */
const RESEND_MS = 2000;

const idsOf = (jobs: FleetJob[]): string[] => jobs.map(({ id }) => id);

export class Stopping {
  constructor(
    private readonly member: Member,
    private readonly directory: JobFinder,
    private readonly stopMessage: string,
  ) {}

  async run(jobs: FleetJob[], signal: AbortSignal): Promise<void> {
    const { member, directory } = this;
    const own = jobs.filter(({ id }) => directory.isOwn(id));
    if (own.length > 0) member.origin.cancel(idsOf(own), this.stopMessage);
    let [left, sentAtMs] = [jobs, 0];
    const haveEnded = async () => {
      left = (await directory.findAll(idsOf(left))).filter(({ end }) => !end);
      const foreign = left.filter(({ id }) => !directory.isOwn(id));
      this.checkValkey(left, foreign);
      await this.checkOrigins(foreign);
      if (Date.now() - sentAtMs > RESEND_MS) {
        sentAtMs = Date.now();
        await this.askOrigins(foreign);
      }
      const stuck = left.find(({ offer }) => offer?.seen?.workload.state === "stuck")?.offer;
      if (stuck)
        fail("stuck", `On ${stuck.host}: ${stuck.seen?.workload.message}`, "End what is left by hand.");
      return left.length === 0;
    };
    await pollUntil(haveEnded, { signal });
  }

  private async askOrigins(jobs: FleetJob[]): Promise<void> {
    for (const origin of new Set(jobs.map((job) => job.origin))) {
      const ids = idsOf(jobs.filter((job) => job.origin === origin));
      await this.member.send(origin, { type: "cancel", ids, stopMessage: this.stopMessage });
    }
  }

  private checkValkey([first]: FleetJob[], foreign: FleetJob[]): void {
    const { fault } = this.member.valkey;
    if (!fault || !first) return;
    fail(
      "fleet_unavailable",
      `${fault.message} ${describe(first)} is not known to be gone.`,
      foreign.length === 0
        ? "The stop is stored, and is passed on when Valkey is back."
        : "Try again when it is back.",
    );
  }

  /** Only its origin can end a job. While that is away, an attempt can still be stopped where it is. */
  private async checkOrigins(jobs: FleetJob[]): Promise<void> {
    const { member, stopMessage } = this;
    const orphans = jobs.filter(({ origin }) => !isPresent(member.registry.host(origin)));
    const [first] = orphans;
    if (!first) return;
    for (const { offer } of orphans)
      if (offer)
        await member.send(offer.host, {
          type: "orders",
          orders: [{ token: offer.token, order: "stop", stopMessage }],
        });
    const isAllPlaced = orphans.every(({ offer }) => offer);
    fail(
      "fleet_unavailable",
      `${first.origin}, the origin of ${describe(first)}, is away.${first.offer ? ` ${first.offer.host} has been told to stop it.` : ""}`,
      isAllPlaced
        ? `It is shown as cancelled once ${first.origin} is back.`
        : `What waits at ${first.origin} can be cancelled only when that is back.`,
    );
  }
}
