// What neither runtime of the test machine can show: other kinds of installation, in their own words.
import { release } from "node:os";
import fc from "fast-check";
import { expect, test } from "vitest";
import { containerOf } from "../../src/config/container.js";
import { parseImage, parseMount } from "../../src/config/container-units.js";
import { framesOf } from "../../src/drivers/container/api.js";
import { creationOf } from "../../src/drivers/container/creation.js";
import { factsOf } from "../../src/drivers/container/facts.js";
import { specOf } from "../../src/drivers/container/spec.js";
import { exitOf } from "../../src/drivers/container/state.js";

const INFO = {
  KernelVersion: release(),
  NCPU: 8,
  MemTotal: 2 ** 34,
  MemoryLimit: true,
  SwapLimit: true,
  CpuCfsQuota: true,
};
const card = (index) => ({ uuid: `GPU-${index}`, index, vendor: "nvidia" });

function bodyFor(info, container = {}, isPodman = false) {
  const facts = factsOf({ ...INFO, ...info }, isPodman);
  const options = containerOf(
    { image: "a", driver: "docker", mounts: [] },
    { base: "/", folder: undefined, files: [] },
  );
  const limits = { parent: "jobs", memoryMib: 64, centiCpus: 50, pids: null, isKilledFirst: false };
  const launch = {
    argv: ["x"],
    env: {},
    limits,
    container: { ...options, cards: [], port: 9000, client: null, ...container },
  };
  return creationOf(specOf(launch, { Id: "a" }, facts, { token: "t", mostCentiCpus: Infinity }), facts).body;
}

test("swap is part of the memory limit", () => {
  expect(bodyFor({}).HostConfig).toMatchObject({ Memory: 2 ** 26, MemorySwap: 2 ** 26, NanoCpus: 5e8 });
  expect(bodyFor({}, {}, true).resource_limits.memory).toEqual({ limit: 2 ** 26, swap: 2 ** 26 });
});

test.for([
  ["Docker Desktop", { OperatingSystem: "Docker Desktop" }],
  ["another kernel", { KernelVersion: "0.1-linuxkit" }],
  ["rootless Docker", { SecurityOptions: ["name=rootless"], CgroupDriver: "none" }],
])("with %s, a server's port is published on loopback alone", ([, info]) => {
  const PortBindings = { "9000/tcp": [{ HostIp: "127.0.0.1", HostPort: "9000" }] };
  expect(bodyFor(info).HostConfig).toMatchObject({ NetworkMode: "bridge", PortBindings });
  expect(bodyFor({}).HostConfig).not.toHaveProperty("PortBindings");
});

test("rootless Podman runs as root inside, and under cgroups v1 is given no limits", () => {
  expect(bodyFor({ Rootless: true, CgroupVersion: "1" }, {}, true)).toEqual(
    expect.objectContaining({ user: "0:0", resource_limits: {} }),
  );
});

test("Docker gets cards through CDI where it knows them, and they keep their order", () => {
  const cards = [card(3), card(1)];
  const DiscoveredDevices = cards.map(({ index }) => ({ ID: `nvidia.com/gpu=${index}` }));
  const { HostConfig, Env } = bodyFor({ DiscoveredDevices }, { cards });
  expect(HostConfig.DeviceRequests).toEqual([
    { Driver: "cdi", DeviceIDs: ["nvidia.com/gpu=3", "nvidia.com/gpu=1"] },
  ]);
  expect(Env).toEqual(expect.arrayContaining(["CUDA_VISIBLE_DEVICES=1,0", "NVIDIA_VISIBLE_DEVICES=void"]));
});

test("an AMD card whose device file cannot be found is an error, and never all cards", () => {
  expect(() => bodyFor({}, { cards: [{ ...card(2), vendor: "amd", bus: "ffff:ff:1f.7" }] })).toThrow(
    "GPU 2 has no device file",
  );
});

const [NEVER, BEFORE, AFTER] = [
  "0001-01-01T00:00:00Z",
  "2030-01-01T00:00:00.123456789Z",
  "2030-01-03T00:00:00Z",
];

test.for([
  ["never started", "created", NEVER, NEVER, 0, "unstarted", "unstarted"],
  ["paused", "paused", BEFORE, NEVER, 0, "alive", "alive"],
  ["over before the reboot", "exited", BEFORE, BEFORE, 3, 3, 3],
  ["ended by the shutdown", "exited", BEFORE, BEFORE, 143, 143, "rebooted"],
  ["reset by Podman 4 after a power cut", "created", BEFORE, NEVER, 0, null, "rebooted"],
  ["reset by a later Podman", "exited", BEFORE, NEVER, 0, null, "rebooted"],
  ["found dead by Docker at boot", "exited", BEFORE, AFTER, 0, 0, "rebooted"],
])(
  "a container that is %s has its true exit, with and without a reboot",
  ([, Status, StartedAt, FinishedAt, ExitCode, ...exits]) => {
    const state = { Status, StartedAt, FinishedAt, ExitCode };
    expect([exitOf(state), exitOf(state, Date.parse("2030-01-02"))]).toEqual(exits);
  },
);

test("mounts and images are read as they are written, or refused", () => {
  expect(["/a", "a:ro", "~/a b:/c/:rw"].map(parseMount)).toEqual([
    { source: "/a", target: undefined, readOnly: false },
    { source: "a", target: undefined, readOnly: true },
    { source: "~/a b", target: "/c", readOnly: false },
  ]);
  for (const text of ["", ":/a", "/a:b", "/a:/b:z"]) expect(() => parseMount(text), text).toThrow();
  for (const text of ["a", "host:5000/a/b-c:1.2", "a@sha256:0f"]) expect(parseImage(` ${text} `)).toBe(text);
  for (const text of ["", "a b", "../a", "a/../b", "a?x=1", "-a"])
    expect(() => parseImage(text), text).toThrow();
});

test("a folder that would cover the image's own is not mounted, and a model in Hugging Face's cache has its blobs", () => {
  const mountsOf = (folder, files = []) =>
    containerOf({ image: "a", mounts: [] }, { base: "/", folder, files }).mounts.map(({ target }) => target);
  expect(["/", "/usr", "/etc", "/proc/1", "/opt/mine"].flatMap((folder) => mountsOf(folder))).toEqual([
    "/opt/mine",
  ]);
  expect(mountsOf(undefined, ["/hub/models--a--b/snapshots/1/m.gguf"])).toEqual(["/hub/models--a--b"]);
});

test("a container's streams come apart whole, wherever the chunks end", async () => {
  const frames = fc.array(
    fc.record({ isStderr: fc.boolean(), data: fc.uint8Array({ maxLength: 30 }).map(Buffer.from) }),
  );
  const property = fc.asyncProperty(frames, fc.integer({ min: 1, max: 50 }), async (sent, size) => {
    const bytes = Buffer.concat(
      sent.flatMap(({ isStderr, data }) => [
        Buffer.from([isStderr ? 2 : 1, 0, 0, 0, 0, 0, 0, data.length]),
        data,
      ]),
    );
    const chunks = Array.from({ length: Math.ceil(bytes.length / size) }, (_, nth) =>
      bytes.subarray(nth * size, (nth + 1) * size),
    );
    const received = [];
    for await (const some of framesOf(chunks)) received.push(...some);
    expect(received).toEqual(sent);
  });
  await fc.assert(property, { seed: 6 });
});
