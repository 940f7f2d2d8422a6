import { readText } from "./proc.js";

export const hasSwap = (): boolean => (readText("/proc/swaps") ?? "").trim().includes("\n");
