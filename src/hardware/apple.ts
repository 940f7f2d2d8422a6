import { NO_FIGURES } from "../core/index.js";
import type { Vendor } from "./vendor.js";

export const IS_APPLE_SILICON = process.platform === "darwin" && process.arch === "arm64";

/** Metal gives the GPU two thirds to three quarters of the memory, unless it is told otherwise. */
export const METAL_SHARE = 2 / 3;

export const apple: Vendor = {
  name: "apple",
  async read() {
    if (!IS_APPLE_SILICON) return undefined;
    const identity = { uuid: "GPU-apple", index: 0, name: "Apple GPU", vendor: "apple", runtimeId: "0" };
    return { devices: [{ ...identity, ...NO_FIGURES, totalMib: null, unified: true }] };
  },
  classOf: () => "compute",
  expose: () => ({}),
};
