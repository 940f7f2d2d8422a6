import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";

const isSlow = ({ moduleId }: TestSpecification) => /\/(simulator|fleet-chaos)\.test\.ts$/.test(moduleId);

/** In a new clone Vitest starts the largest files first. These two are small and take minutes, so they would end alone. */
class SlowFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]) {
    const sorted = await super.sort(files);
    return [...sorted.filter(isSlow), ...sorted.filter((file) => !isSlow(file))];
  }
}

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    // Only a hang should reach this. On a busy machine, a test that restarts two daemons takes a minute.
    testTimeout: 120_000,
    hookTimeout: 30_000,
    // Most of these tests wait on other processes, so more files than cores can run at once.
    maxWorkers: 4,
    sequence: { sequencer: SlowFirst },
    // A store that a test opens itself is to leave nothing in the machine's runtime folder.
    env: { HOTDESK_RUNTIME_DIR: "/nonexistent" },
  },
});
