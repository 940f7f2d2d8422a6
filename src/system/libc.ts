/** The way to the few calls of the C library that Node does not offer. */
import koffi from "koffi";

const libc = koffi.load(process.platform === "linux" ? null : "libSystem.dylib");
const declared = new Map<string, (...args: unknown[]) => number>();

function declare(prototype: string): (...args: unknown[]) => number {
  const call = declared.get(prototype) ?? libc.func(prototype);
  declared.set(prototype, call);
  return call;
}

/** It is looked up at its first call, as not every system has it. */
export const lazily =
  (prototype: string) =>
  (...args: unknown[]): number =>
    declare(prototype)(...args);

export function hasFunction(prototype: string): boolean {
  try {
    return Boolean(declare(prototype));
  } catch {
    return false;
  }
}

export const errno = (): number => koffi.errno();
