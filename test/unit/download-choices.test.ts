// What is downloaded: which model a name means, which of its files, and which build of llama.cpp.
import { expect, test } from "vitest";
import { bestFit } from "../../src/downloads/best-fit.js";
import { ggufToPull } from "../../src/downloads/hub-name.js";
import { isSameHub } from "../../src/downloads/hub-variables.js";
import { driverWarningFor, findBuild, kindsFor, kindsToUpdate } from "../../src/downloads/llama-builds.js";
import { findQuantisation, quantisationsIn } from "../../src/downloads/quantisations.js";
import { snapshotPathsIn } from "../../src/downloads/safetensors.js";

test.for([
  ["o/r", {}],
  [" o/r:Q4_K_M\n", { quant: "Q4_K_M" }],
  ["hf.co/o/r:UD-Q4_K_XL", { quant: "UD-Q4_K_XL" }],
  ["hf.co/o/r:latest", {}],
  ["https://huggingface.co/o/r/", {}],
  ["https://huggingface.co/o/r?local-app=llama.cpp", {}],
  ["https://huggingface.co/o/r/tree/main", {}],
  ["https://huggingface.co/o/r/tree/main/Q8_0", { quant: "Q8_0" }],
  ["https://huggingface.co/o/r?show_file_info=m.gguf", { file: "m.gguf" }],
  ["https://huggingface.co/o/r/resolve/main/Q8_0/a%20b.gguf?download=true", { file: "Q8_0/a b.gguf" }],
])("%j names a model", ([typed, more]) => {
  expect(ggufToPull(typed)).toEqual({ repository: "o/r", format: "gguf", ...more });
});

test.for([
  "",
  "llama3:8b",
  "o/r/x",
  "../r",
  "o/a--b",
  "hf.co/o",
  "https://example.org/o/r",
  "hf.co/datasets/o/r",
])("%j names none", (typed) => expect(() => ggufToPull(typed)).toThrow("does not name a model"));

test("the address of another branch is refused, and not taken for main", () => {
  expect(() => ggufToPull("https://huggingface.co/o/r/blob/dev/m.gguf")).toThrow("main branch");
});

const REPOSITORY = quantisationsIn([
  "M-BF16.gguf",
  "M-F16.gguf",
  "M-IQ4_XS.gguf",
  "M-Q4_K_M.gguf",
  "M-Q6_K.gguf",
  "M-Q6_K_L.gguf",
  "M-UD-Q4_K_XL.gguf",
  "M-Q5_0-00001-of-00002.gguf",
  "Q8_0/M-Q8_0-00001-of-00002.gguf",
  "Q8_0/M-Q8_0-00002-of-00002.gguf",
  "imatrix.gguf",
  "mtp-M-Q4_0.gguf",
  "mmproj-F32.gguf",
  "mmproj-F16.gguf",
  "other/mmproj-Q4_0.gguf",
]);

test.for([
  [undefined, "M-Q4_K_M.gguf"],
  ["q6_k", "M-Q6_K.gguf"],
  ["F16", "M-F16.gguf"],
  ["Q4_K_XL", "M-UD-Q4_K_XL.gguf"],
  ["Q8_0", "Q8_0/M-Q8_0-00001-of-00002.gguf"],
  ["Q4_XS", undefined],
  ["Q4_0", undefined],
  ["Q5_0", undefined],
])("the quantisation %s is the file %s", ([quant, file]) => {
  expect(findQuantisation(REPOSITORY, { quant })?.shards[0]).toBe(file);
});

test("a model comes with all its shards, and with the nearest projector", () => {
  expect(findQuantisation(REPOSITORY, { file: "Q8_0/M-Q8_0-00002-of-00002.gguf" })).toMatchObject({
    shards: ["Q8_0/M-Q8_0-00001-of-00002.gguf", "Q8_0/M-Q8_0-00002-of-00002.gguf"],
    projector: "mmproj-F16.gguf",
  });
});

test("files that their quantisation does not tell apart go by their names", () => {
  const all = quantisationsIn([
    "a/m.gguf",
    "b/m.gguf",
    "big.q4_0.gguf",
    "small.q4_0.gguf",
    "small.q8_0.gguf",
  ]);
  expect(all.map(({ label }) => label)).toEqual(["a-m", "b-m", "big.q4_0", "small.q4_0", "Q8_0"]);
});

test("a draft head is no model, but a model that has one built in is", () => {
  const heads = [
    "MTP/m-Q8_0-MTP.gguf",
    "a/DSpark/m.gguf",
    "dflash/m.gguf",
    "Eagle3/m.gguf",
    "MTP-m-Q4_0.gguf",
  ];
  const models = ["Qwen3.6-27B-MTP-Q4_0.gguf", "Qwen3.6-27B-Q8_0-mtp.gguf"];
  expect(quantisationsIn([...heads, ...models]).map(({ shards }) => shards[0])).toEqual(models);
});

test("a quantisation that several files have means the shallowest", () => {
  const all = quantisationsIn(["a/m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf", "a/m-UD-Q4_K_M.gguf", "n-Q4_K_M.gguf"]);
  for (const quant of ["q4_k_m", undefined])
    expect(findQuantisation(all, { quant }).shards).toEqual(["n-Q4_K_M.gguf"]);
});

test.for([
  ["https://huggingface.co", undefined, true],
  ["https://huggingface.co", "https://mirror.example", false],
  ["https://huggingface.co", "http://huggingface.co", false],
  ["https://mirror.example", undefined, false],
  ["https://mirror.example", "https://MIRROR.example:443/hub/", true],
  ["no address", undefined, false],
])("a token for %s goes to the hub %s: %s", ([endpoint, HF_ENDPOINT, isSent]) => {
  expect(isSameHub(endpoint, { HF_ENDPOINT })).toBe(isSent);
});

/** The sizes of a model of 32 billion weights. */
const SIZES = Object.entries({
  Q2_K: 11.5,
  Q3_K_M: 14.8,
  Q4_K_S: 17.5,
  Q4_K_M: 18.5,
  Q8_0: 32.4,
  F16: 61,
}).map(([label, gib]) => ({ label, bits: Number(label.match(/\d+/)[0]), mib: gib * 1024 }));

test.for([
  [[23.5], 60, "Q4_K_S", "the GPU"],
  [[140], 60, "Q8_0", "the GPU"],
  [[23.5, 23.5], 60, "Q4_K_S", "one GPU"],
  [[15.5, 15.5], 60, "Q4_K_M", "the GPUs together"],
  [[], 20, "Q3_K_M", "the host's memory"],
  [[7.5], 60, "Q4_K_M", "none fits a GPU"],
])("cards of %j GiB and %d GiB of memory get %s", ([cards, host, label, place]) => {
  const { best, reason } = bestFit(SIZES, { cardsMib: cards.map((gib) => gib * 1024), hostMib: host * 1024 });
  expect([best.label, reason]).toEqual([label, expect.stringContaining(place)]);
});

test("a snapshot has the weights once, and what goes with them", () => {
  const needed = [
    "config.json",
    "model-1.safetensors",
    "tokenizer.model",
    "head.pt",
    "2_Dense/pytorch_model.bin",
  ];
  const others = [
    "original/params.json",
    "pytorch_model.bin",
    "consolidated.safetensors",
    "m.gguf",
    "logo.png",
  ];
  expect(snapshotPathsIn([...needed, ...others])).toEqual(needed);
  expect(snapshotPathsIn(["config.json", "pytorch_model.bin"])).toHaveLength(2);
  expect(snapshotPathsIn(["config.json", "m.gguf"])).toEqual([]);
});

const BUILDS = ["macos-arm64", "ubuntu-x64", "ubuntu-arm64", "ubuntu-vulkan-x64", "ubuntu-vulkan-arm64"];
const CUDA_BUILDS = ["ubuntu-cuda-13.4-x64", "ubuntu-cuda-12.8-x64", "ubuntu-cuda-13.4-arm64"];
const releaseOf = (tag) => ({
  tag_name: tag,
  assets: [
    ...[...BUILDS, ...CUDA_BUILDS].map((build) => `llama-${tag}-bin-${build}.tar.gz`),
    ...CUDA_BUILDS.map((build) => `cudart-llama-${tag}-bin-${build}.tar.gz`),
  ].map((name) => ({ name, state: "uploaded", digest: `sha256:${"0".repeat(64)}` })),
});
const nvidia = (driverVersion) => [{ vendor: "nvidia", driverVersion }];

test.for([
  ["linux", "x64", [], ["b1-cpu"]],
  ["linux", "x64", nvidia("580.1"), ["b1-cuda-12.8", "b1-vulkan", "b1-cpu"]],
  ["linux", "x64", nvidia("550.1"), ["b1-vulkan", "b1-cuda-12.8", "b1-cpu"]],
  ["linux", "x64", nvidia("470.1"), ["b1-vulkan", "b1-cpu"]],
  ["linux", "arm64", nvidia("580.1"), ["b1-cuda-13.4", "b1-vulkan", "b1-cpu"]],
  ["linux", "x64", [{ vendor: "amd" }], ["b1-vulkan", "b1-cpu"]],
  ["darwin", "arm64", [{ vendor: "apple" }], ["b1-macos"]],
  ["linux", "riscv64", [], []],
])("%s on %s with %j tries %j", ([os, arch, devices, names]) => {
  const platform = { os, arch, devices };
  expect(
    kindsFor(platform).flatMap((kind) => findBuild([releaseOf("b1")], kind, platform)?.name ?? []),
  ).toEqual(names);
});

test.for([
  ["b1-cuda-12.8", nvidia("580.1"), ["cuda"]],
  ["b1-cuda-12.8", nvidia("550.1"), ["cuda"]],
  ["b1-cuda-12.8", [], ["cuda"]],
  ["b1-vulkan", nvidia("580.1"), ["cuda", "vulkan"]],
  ["b1-vulkan", nvidia("550.1"), ["vulkan"]],
  ["b1-cpu", nvidia("580.1"), ["cuda", "vulkan", "cpu"]],
])("an update of %s with %j tries only %j", ([build, devices, kinds]) => {
  expect(kindsToUpdate(build, { os: "linux", arch: "x64", devices })).toEqual(kinds);
});

test("CUDA 12.8 comes with a warning on a driver below 570", () => {
  const warning = (build, driver) => driverWarningFor(build, { devices: nvidia(driver) });
  expect(warning("b1-cuda-12.8", "550.1")).toContain("driver 550 is older than 570");
  expect([warning("b1-cuda-12.8", "570.1"), warning("b1-vulkan", "550.1")]).toEqual([undefined, undefined]);
});

test.for([{ state: "open" }, { digest: null }, { name: "other" }])(
  "a release whose CUDA libraries have %j is passed over",
  (change) => {
    const newest = releaseOf("b2");
    for (const asset of newest.assets) if (asset.name.startsWith("cudart")) Object.assign(asset, change);
    const platform = { os: "linux", arch: "x64", devices: nvidia("580.1") };
    expect(findBuild([newest, releaseOf("b1")], "cuda", platform).name).toBe("b1-cuda-12.8");
  },
);
