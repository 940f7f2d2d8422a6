import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    testTimeout: 60_000,
    hookTimeout: 30_000,
    // Most of these tests wait on other processes, so more files than cores can run at once.
    maxWorkers: 4,
  },
});
