/** What `replace` ends: models before work, then the lowest priority, then the least work lost. */

import { type Consent, idOf, isTask, type Workload } from "./workload.js";
import type { Candidate } from "./yielding.js";

/** Above the cost of any model. */
const WORK = 1e3;

export const consentsTo = (consent: Consent, workload: Workload): boolean =>
  consent === true || (consent !== false && consent.includes(idOf(workload)));

export const jointConsent = (consents: Consent[]): Consent =>
  consents.includes(true) || consents.flatMap((consent) => (Array.isArray(consent) ? consent : []));

/** One that is on its way out loses nothing more. */
const losesWork = ({ holder }: Candidate): boolean => isTask(holder) && !holder.stop;

/**
 * The candidates to search among, in turn: the models, and then with them the work of each priority and below. Any
 * number of jobs of a low priority go before one of a higher.
 */
export function replacementTiers(candidates: Candidate[], nowMs: number): Candidate[][] {
  const priced = candidates.map((candidate) => {
    const { grantedAtMs, devices } = candidate.holder.lease;
    const lostSeconds = ((nowMs - grantedAtMs) / 1000) * Math.max(1, devices.length);
    // The logarithm keeps the models' own order, and all of them together below any work.
    return {
      ...candidate,
      cost: losesWork(candidate) ? WORK * (1 + lostSeconds) : Math.log1p(candidate.cost),
    };
  });
  const priorities = new Set(priced.filter(losesWork).map(({ holder }) => holder.priority));
  return [-Infinity, ...[...priorities].sort((a, b) => a - b)].map((highest) =>
    priced.filter((candidate) => !losesWork(candidate) || candidate.holder.priority <= highest),
  );
}
