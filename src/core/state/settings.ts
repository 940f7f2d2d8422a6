import type { Share } from "./claim.js";

/** `Infinity` is no cap. A share of a card counts as that part of a GPU. */
export interface Caps {
  gpus: number;
  vramMib: number;
  sessions: number;
}

export const NO_CAPS: Caps = { gpus: Infinity, vramMib: Infinity, sessions: Infinity };

export type Budget = "auto" | "off" | number;

/** A duration that is switched off is `Infinity`. */
export interface Settings {
  memoryBudget: Budget;
  cpuBudget: Budget;
  headroomMib: number;
  foreignToleranceMib: number;
  exclude: string[];
  /** The first entry that selects a card applies to it. */
  modelRoom: { selector: string; share: Exclude<Share, "whole"> }[];
  /** The response to a workload that takes more of a card than it stated. */
  onOverrun: "warn" | "stop";
  turnMs: number;
  queueTimeoutMs: number;
  drainMs: number;
  graceMs: number;
  patienceMs: number;
  idleWhenWantedMs: number;
  warnMs: number;
  /** `maxMemoryMib` bounds the copies of all parked workloads together. */
  parking: { enabled: boolean; allJobs: boolean; maxMemoryMib: number };
  projects: ReadonlyMap<string, { minJobs: number; hostShare: number }>;
  /** The caps of each user who is not in `capsFor`. */
  caps: Caps;
  capsFor: ReadonlyMap<string, Caps>;
  /** The numbers that are a model's name or alias, in ascending order. No workload gets one as its ID. */
  skippedIds: number[];
}
