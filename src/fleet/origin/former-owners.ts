/**
 * Users map from host to host by name. So that no other host gives a new account the jobs of an earlier one with its
 * name, each origin publishes which of its jobs' owners no longer have their account.
 */

import { accountKey } from "../../core/index.js";
import { findUids } from "../../users/account.js";
import type { Owned } from "../../users/actor.js";
import { type Host, hostNamed } from "../hosts/row.js";
import type { FleetJob } from "../job.js";

export class FormerOwners {
  list: Owned[] = [];
  private readonly owners = new Map<string, Owned>();

  constructor(owners: Owned[]) {
    for (const owned of owners) this.note(owned);
  }

  note({ owner, uid }: Owned): void {
    if (uid != null) this.owners.set(accountKey(owner, uid), { owner, uid });
  }

  /** While the name service does not answer, the list stays as it is. */
  async refresh(): Promise<void> {
    const owners = [...this.owners.values()];
    const uids = await findUids(owners.map(({ owner }) => owner)).catch(() => undefined);
    if (uids) this.list = owners.filter(({ owner, uid }) => uids.get(owner) !== uid);
  }
}

export const isAmong = (job: FleetJob, formerOwners: Owned[] = []): boolean =>
  formerOwners.some(({ owner, uid }) => owner === job.owner && uid === job.uid);

export const hasLostOwner = (job: FleetJob, hosts: Host[]): boolean =>
  isAmong(job, hostNamed(hosts, job.origin)?.row.formerOwners);

/** A job's owner, for checking rights on the host `self`. The same person may have another uid on each host. */
export function ownerOf(job: FleetJob, { self, hosts }: { self: string; hosts: Host[] }) {
  const goesByUid = job.origin === self || hasLostOwner(job, hosts);
  return { owner: job.owner, uid: goesByUid ? (job.uid ?? null) : null };
}
