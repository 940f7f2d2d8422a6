import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { cgroupLimits } from "../../src/hardware/host.js";
import { ownCgroups } from "../../src/system/cgroups.js";

function limitsWith(files, memberships, mounts) {
  const root = mkdtempSync(join(tmpdir(), "hotdesk-"));
  onTestFinished(() => rmSync(root, { recursive: true }));
  for (const [file, content] of Object.entries(files)) {
    mkdirSync(dirname(join(root, file)), { recursive: true });
    writeFileSync(join(root, file), `${content}\n`);
  }
  const mountInfo = mounts.map(
    ([inside, folder, type, options]) =>
      `1 1 0:1 ${inside} ${join(root, folder)} rw - ${type} cgroup ${options}`,
  );
  return cgroupLimits(ownCgroups(memberships, mountInfo.join("\n")));
}

test("under cgroups v2, the tightest limit of any ancestor counts", () => {
  const files = {
    "v2/a/memory.max": 2 ** 33,
    "v2/a/cpu.max": "max 100000",
    "v2/a/b/memory.max": "max",
    "v2/a/b/cpu.max": "250000 100000",
  };
  expect(limitsWith(files, "0::/a/b\n", [["/", "v2", "cgroup2", "rw"]])).toEqual({
    memoryMib: 8192,
    centiCpus: 250,
  });
});

test("under v1, in a container that sees only its own part of each hierarchy", () => {
  const files = {
    "memory/memory.limit_in_bytes": 2 ** 31,
    "cpu/cpu.cfs_quota_us": -1,
    "cpu/cpu.cfs_period_us": 100000,
  };
  const mounts = [
    ["/docker/x", "memory", "cgroup", "rw,memory"],
    ["/docker/x", "cpu", "cgroup", "rw,cpu,cpuacct"],
  ];
  expect(limitsWith(files, "4:memory:/docker/x\n2:cpu,cpuacct:/docker/x\n", mounts)).toEqual({
    memoryMib: 2048,
    centiCpus: Infinity,
  });
});
