/** Xid errors, by which NVIDIA's driver reports a fault of a card or of a program on it. An Xid names no process. */

import type { XidError } from "../state/hardware.js";
import type { Step } from "../state/step.js";

/** The most common Xids, from NVIDIA's catalog. */
const MEANINGS: Record<number, string> = {
  13: "a program's kernel has faulted",
  31: "a program has used an invalid address",
  43: "a program was stopped after a fault",
  45: "a program's work was aborted",
  48: "the GPU's memory has an error that cannot be corrected",
  79: "the GPU has fallen off the bus",
  94: "the GPU's memory has an error, which affects one program",
  95: "the GPU's memory has an error, and the GPU needs a reset",
  119: "the GPU's firmware does not answer",
};

export const describeXid = (xid: number): string => `Xid ${xid}${MEANINGS[xid] ? ` (${MEANINGS[xid]})` : ""}`;

const REPORTED = "NVIDIA's driver has reported";

export const lastXidNote = (notes: readonly string[] = []): string | undefined =>
  notes.findLast((note) => note.startsWith(REPORTED));

/** Notes the error on every lease on the card, as it may be why one of those workloads fails. */
export function noteXidError(step: Step, { uuid, xid }: XidError): void {
  const { state } = step;
  const devices = state.devices.filter((device) => (device.cardUuid ?? device.uuid) === uuid);
  for (const device of devices) {
    state.xidErrors.set(device.uuid, {
      last: xid,
      count: (state.xidErrors.get(device.uuid)?.count ?? 0) + 1,
    });
    for (const holder of state.holders)
      if (holder.lease.devices.includes(device.uuid))
        step.note(holder, `${REPORTED} ${describeXid(xid)} on GPU ${device.index}.`);
  }
}
