/** The grants of other daemons on this machine. No reading shows a grant until it is allocated. */

import { sum } from "../../common/numbers.js";
import { isCard, MEMORY } from "../state/claim.js";
import type { Device } from "../state/hardware.js";
import { countedOn } from "../state/lease.js";
import type { CardGrant, OtherGrant, State } from "../state/state.js";

export function ownGrants({ holders, devices }: State): CardGrant[] {
  return [...holders].flatMap(({ lease }) => {
    // The cards are taken from the lease, as a daemon that has just started has no reading yet.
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

/** The part of other daemons' grants that is not yet allocated, and so is missing from `foreignMib`. */
export function unallocatedByOthers(state: State, device: Device, foreignMib: number): number {
  const grants = otherGrantsOn(state, device);
  // This daemon's reading is fresher than the other's, where it lists that grant's processes.
  const usedBy = ({ pids, usedMib }: CardGrant) =>
    pids.length === 0
      ? usedMib
      : sum(device.processes ?? [], (process) => (pids.includes(process.pid) ? (process.usedMib ?? 0) : 0));
  return Math.max(
    sum(grants, (grant) => Math.max(0, grant.mib - usedBy(grant))),
    sum(grants, ({ mib }) => mib) - foreignMib,
  );
}
