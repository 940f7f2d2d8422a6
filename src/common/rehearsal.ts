/** The findings of `hotdesk doctor --gpu` on a card. A result holds only for the driver that it was found with. */

export const REHEARSAL_CHECKS = ["placement", "attribution", "checkpoint", "restore", "release"] as const;
/** `skipped`: an earlier check failed, or the card had no free room. */
export const CHECK_RESULTS = ["passed", "failed", "unsupported", "skipped"] as const;

export const MAX_CHECK_MESSAGE = 1000;

export type CheckName = (typeof REHEARSAL_CHECKS)[number];

/** A card that has failed one of these checks could hand a parked job back with changed memory. */
export const rulesOutParking = (failed: CheckName): boolean =>
  failed === "checkpoint" || failed === "restore";

export interface RehearsalCheck {
  name: CheckName;
  result: (typeof CHECK_RESULTS)[number];
  message: string;
  took_ms: number | null;
}

export interface Rehearsal {
  uuid: string;
  driverVersion: string;
  /** Unix milliseconds. */
  at: number;
  /** How much memory the timings are of. */
  sizeMib: number;
  checks: RehearsalCheck[];
}

/** For a rehearsal in which some check has failed. */
export const describeEffectOnParking = (checks: RehearsalCheck[]): string =>
  checks.some(({ name, result }) => result === "failed" && rulesOutParking(name))
    ? "Nothing is parked on this GPU until it passes."
    : "`parking.allJobs` does not apply on this GPU until it passes.";
