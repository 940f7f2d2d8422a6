/** Declares a C library in the words of its own header, so that a test can have the compiler compare the two. */

import koffi, { type TypeObject } from "koffi";
import { succeeds } from "../system/try.js";

/** hotdesk's assumptions about one header. */
export interface Header<Call extends string = string> {
  structs: TypeObject[];
  constants: Record<string, number>;
  /** By symbol: the parameters, as C has them. */
  calls: Record<Call, string>;
}

/** Every call returns the library's status code. */
export type Library<Call extends string> = Record<Call, (...args: unknown[]) => number> & {
  has(call: Call): boolean;
};

/** A call that this version of the library lacks returns `missingStatus`. */
export function loadLibrary<Call extends string>(
  file: string,
  { calls }: Header<Call>,
  missingStatus: number,
): Library<Call> {
  const library = koffi.load(file);
  const found = new Map<string, (...args: unknown[]) => number>();
  for (const [symbol, parameters] of Object.entries<string>(calls)) {
    try {
      found.set(symbol, library.func(`int ${symbol}(${parameters})`));
    } catch (error) {
      if (!/Cannot find function/.test(`${error}`)) throw error;
    }
  }
  const functions = Object.keys(calls).map((symbol) => [symbol, found.get(symbol) ?? (() => missingStatus)]);
  return { ...Object.fromEntries(functions), has: (call: Call) => found.has(call) };
}

export const canLoad = (file: string): boolean => succeeds(() => koffi.load(file, { lazy: true }).unload());

/** Zeroed memory for `count` structs, of which the first has these fields set. */
export function allocate(type: TypeObject, fields: Record<string, unknown> = {}, count = 1): Buffer {
  const memory = Buffer.alloc(type.size * count);
  for (const [name, value] of Object.entries(fields)) {
    const member = type.members?.[name];
    if (!member) throw new Error(`${type.name} has no field ${name}`);
    koffi.encode(memory, member.offset, member.type, value);
  }
  return memory;
}

export const decodeArray = <T>(memory: Buffer, type: TypeObject, count: number, offset = 0): T[] =>
  Array.from({ length: count }, (_, nth) => koffi.decode(memory, offset + nth * type.size, type));
