import { expect, test } from "vitest";
import { nearest } from "../../src/system/nearest.js";

const KNOWN = ["models", "memory", "chat", "llama-3.1-8b-instruct"];

test.each([
  ["modles", "models"],
  ["gpuMemory", "memory"],
  ["chat:latest", "chat"],
  ["llama", "llama-3.1-8b-instruct"],
  ["maxRunningModels", undefined],
  ["x", undefined],
])("%s is taken for %s", (typed, meant) => {
  expect(nearest(typed, KNOWN)).toBe(meant);
});
