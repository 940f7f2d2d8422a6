/** Declares the few calls of the C library that Node does not offer. */

import { getSystemErrorName, promisify } from "node:util";
import koffi from "koffi";
import { succeeds } from "./try.js";

const libc = koffi.load(process.platform === "linux" ? null : "libSystem.dylib");
type Declared = ReturnType<typeof libc.func>;
const declared = new Map<string, Declared>();

function declare(prototype: string): Declared {
  const call = declared.get(prototype) ?? libc.func(prototype);
  declared.set(prototype, call);
  return call;
}

/** Looks a function up at its first call, as not every system has it. */
export const lazily =
  (prototype: string) =>
  (...args: unknown[]): number =>
    declare(prototype)(...args);

/** Like `lazily`, for a call that may wait for the disk. */
export const inThreadPool =
  (prototype: string) =>
  (...args: unknown[]): Promise<number> =>
    promisify(declare(prototype).async)(...args);

export const hasFunction = (prototype: string): boolean => succeeds(() => declare(prototype));

export const errno = (): number => koffi.errno();

export function systemError(number: number, what: string): NodeJS.ErrnoException {
  const code = getSystemErrorName(-number);
  return Object.assign(new Error(`${what} ${code}`), { code });
}
