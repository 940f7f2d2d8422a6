import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    // Only a hang should reach this. On a busy machine, a test that restarts two daemons takes a minute.
    testTimeout: 120_000,
    hookTimeout: 30_000,
    // Most of these tests wait on other processes, so more files than cores can run at once.
    maxWorkers: 4,
    // A store that a test opens itself is to leave nothing in the machine's runtime folder.
    env: { HOTDESK_RUNTIME_DIR: "/nonexistent" },
  },
});
