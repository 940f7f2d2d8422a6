/** What other daemons on this machine have granted. Until that is allocated, no reading shows it. */

import { sum } from "../common/numbers.js";
import { isCard, MEMORY } from "./claim.js";
import { countedOn } from "./foreign.js";
import type { Device } from "./hardware.js";
import type { State } from "./state.js";

/** One lease on one card, as its daemon tells the others. */
export interface CardGrant {
  uuid: string;
  mib: number;
  /** By its daemon's last reading: what it uses, and the processes that the card lists for it. */
  usedMib: number;
  pids: number[];
}

export interface OtherGrant extends CardGrant {
  /** Who runs that daemon. */
  user: string;
}

export function ownGrants({ holders, devices }: State): CardGrant[] {
  return [...holders].flatMap(({ lease }) => {
    // By the lease and not by the reading, of which a daemon that has just started has none.
    const onCards = lease.portions.flatMap(({ pool }) => (isCard(pool) ? pool : []));
    return [...new Set([...onCards, ...lease.devices])].flatMap((uuid) => {
      const { unified = false, processes } = devices.find((device) => device.uuid === uuid) ?? {};
      const pool = unified ? MEMORY : uuid;
      const listed = unified ? [] : (processes ?? []).filter(({ token }) => token === lease.token);
      const [mib, usedMib] = [countedOn(lease, pool), lease.measured.get(pool) ?? 0];
      return mib > 0 ? { uuid, mib, usedMib, pids: listed.map(({ pid }) => pid) } : [];
    });
  });
}

export const otherGrantsOn = ({ otherGrants }: State, { uuid }: Device): OtherGrant[] =>
  otherGrants.filter((grant) => grant.uuid === uuid);

/** What has to be counted on top of `foreignMib`, which has what those leases have allocated so far. */
export function unallocatedByOthers(state: State, device: Device, foreignMib: number): number {
  const grants = otherGrantsOn(state, device);
  // Our own reading is the fresher one, where it can tell their processes.
  const usedBy = ({ pids, usedMib }: CardGrant) =>
    pids.length === 0
      ? usedMib
      : sum(device.processes ?? [], (process) => (pids.includes(process.pid) ? (process.usedMib ?? 0) : 0));
  return Math.max(
    sum(grants, (grant) => Math.max(0, grant.mib - usedBy(grant))),
    sum(grants, ({ mib }) => mib) - foreignMib,
  );
}
