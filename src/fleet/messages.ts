/** The messages that hosts send each other through their queues. Each may come twice, late, out of order or never. */
import type { AttemptStatus, JobTerms } from "./job.js";
import type { OfferOutcome } from "./records.js";

export interface OfferMessage extends JobTerms {
  type: "offer";
  token: string;
  id: string;
  owner: string;
  array: { id: string; index: number } | null;
  /** The current priority. `request` has the one that was asked for. */
  priority: number;
  /** When the offer was first sent. */
  atMs: number;
}

/** `tell` only asks for a report. `withdraw` ends the attempt only if it has not started. */
export interface AttemptOrder {
  token: string;
  order: "tell" | "withdraw" | "stop";
  stopMessage?: string | undefined;
}

export type AttemptReport = { token: string; atMs: number } & (
  | ({ is: "seen" } & AttemptStatus)
  | ({ is: "refused" } & NonNullable<OfferOutcome["refusal"]>)
  /** The attempt never started, and never will. */
  | { is: "withdrawn" }
  /** The host has no record of the token. */
  | { is: "unknown" }
);

export type Message =
  // From an origin to a host.
  | OfferMessage
  | { type: "orders"; orders: AttemptOrder[] }
  // To an origin.
  | { type: "reports"; reports: AttemptReport[] }
  | { type: "cancel"; ids: string[]; stopMessage: string };
