/** The findings of `hotdesk doctor --gpu` on a card. A result holds only for the driver that it was found with. */

export const REHEARSAL_CHECKS = ["placement", "attribution", "checkpoint", "restore", "release"] as const;
/** `skipped`: an earlier check failed, or the card had no free room. */
export const CHECK_RESULTS = ["passed", "failed", "unsupported", "skipped"] as const;

export const MAX_CHECK_MESSAGE = 1000;

export interface RehearsalCheck {
  name: (typeof REHEARSAL_CHECKS)[number];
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
