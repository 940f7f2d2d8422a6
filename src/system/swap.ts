import { readText } from "./proc.js";

export const hasSwap = (): boolean => (readText("/proc/swaps") ?? "").trim().includes("\n");

export const NO_SWAP_ACCOUNT = {
  cause: "the kernel does not account for swap",
  fix: "Boot with swapaccount=1.",
};
