/** Node reads arguments and variables as UTF-8, and silently replaces any other bytes. These functions find where it did. */

import { isUtf8 } from "node:buffer";
import { readFileSync, readlinkSync } from "node:fs";
import { HAS_PROC } from "./proc.js";

const isValid = (latin1: string): boolean => isUtf8(Buffer.from(latin1, "latin1"));
const asNodeReadsIt = (latin1: string): string => Buffer.from(latin1, "latin1").toString();

const invalidIn = (file: "cmdline" | "environ"): string[] =>
  (HAS_PROC ? readFileSync(`/proc/self/${file}`, "latin1").split("\0") : [])
    .filter((entry) => !isValid(entry))
    .map(asNodeReadsIt);

export const invalidArguments = (): string[] => invalidIn("cmdline");

/** The names of the invalid variables that this process was started with. */
export const invalidVariables = (): string[] =>
  invalidIn("environ").map((entry) => entry.replace(/=.*/s, ""));

export const isFolderInvalid = (): boolean => HAS_PROC && !isValid(readlinkSync("/proc/self/cwd", "latin1"));
