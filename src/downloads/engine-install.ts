/** Fetches a build of llama.cpp, tries it, and puts it in the place of the one before. */
import { execFile } from "node:child_process";
import { mkdirSync, renameSync, rmSync, symlinkSync } from "node:fs";
import { basename, delimiter, join } from "node:path";
import { formatBytes } from "../common/format.js";
import { sum } from "../common/numbers.js";
import { fail } from "../common/problem.js";
import { namesIn } from "../engines/stores.js";
import { SYSTEM_PATH } from "../system/programs.js";
import { explainDiskError, replace, requireSpace, withLock } from "./disk.js";
import { fetchedBuildIn, LLAMA_SERVER } from "./fetched-engine.js";
import {
  type Build,
  type BuildKind,
  findBuild,
  kindsFor,
  kindsToUpdate,
  type Platform,
} from "./llama-builds.js";
import { llamaReleases } from "./llama-releases.js";
import { bodyOf, type Network, networkOf, rangeFrom } from "./network.js";
import type { Reporter } from "./progress.js";
import { type RemoteFile, transfer } from "./transfer.js";

/** The disk that an archive takes together with its content, as a multiple of its size. */
const UNPACKED_FACTOR = 4;
const START_TIMEOUT_MS = 60_000;
const UNPACK_TIMEOUT_MS = 600_000;

const NAMES: Record<BuildKind, string> = { cuda: "CUDA", vulkan: "Vulkan", cpu: "CPU" };
const NO_GPU: Partial<Record<BuildKind, string>> = {
  cuda: "it finds no GPU with this driver",
  vulkan: "it finds no GPU, as when libvulkan or the GPU's Vulkan driver is not installed",
};

export interface FetchedEngine {
  build: string;
  /** False if that build was there already. */
  isNew: boolean;
}

const buildsFolderOf = (folder: string): string => `${folder}-builds`;

/** `failure` is the last thing that the program has said, if it did not succeed. */
function run(
  program: string,
  args: string[],
  timeout: number,
): Promise<{ output: string; failure?: string }> {
  // The daemon ignores a CUDA_VISIBLE_DEVICES of its own, so the trial must too.
  const { CUDA_VISIBLE_DEVICES: _, PATH, ...rest } = process.env;
  const env = { ...rest, PATH: [PATH, SYSTEM_PATH].filter(Boolean).join(delimiter) };
  return new Promise((resolve) =>
    execFile(program, args, { env, timeout, killSignal: "SIGKILL" }, (error, stdout, stderr) => {
      const said = stderr.trim().split("\n").at(-1)?.replaceAll(`${program}: `, "").slice(0, 300);
      const ending = error?.killed ? "it hangs" : `it ends with ${error?.signal ?? error?.code}`;
      resolve({ output: stdout + stderr, ...(error && { failure: said || ending }) });
    }),
  );
}

/** llama-server leaves out a backend whose libraries do not load, and starts all the same. So it has to list a device. */
async function faultOf(folder: string, kind: BuildKind): Promise<string | undefined> {
  const { output, failure } = await run(join(folder, LLAMA_SERVER), ["--list-devices"], START_TIMEOUT_MS);
  return failure ?? (new RegExp(`^\\s*${NAMES[kind]}\\d+:`, "m").test(output) ? undefined : NO_GPU[kind]);
}

/** Each archive has one folder. The programs look for their libraries beside themselves, so all go into one. */
async function unpack(
  { archives }: Build,
  builds: string,
  network: Network,
  reporter: Reporter,
): Promise<string> {
  const unpacked = join(builds, "unpacking");
  rmSync(unpacked, { recursive: true, force: true });
  mkdirSync(unpacked);
  requireSpace(builds, UNPACKED_FACTOR * sum(archives, ({ size }) => size), "XDG_DATA_HOME");
  for (const { name, size: bytes, sha256, browser_download_url: url } of archives) {
    const file: RemoteFile = {
      name,
      bytes,
      hash: { kind: "sha256", value: sha256 },
      open: async (offset, signal) =>
        bodyOf(await network.fetch(url, { ...rangeFrom(offset), signal }), offset),
    };
    const archive = join(builds, name);
    await transfer(file, archive, network, reporter);
    const flags = ["--strip-components=1", "--no-same-owner", "--no-same-permissions"];
    const { failure } = await run("tar", ["-xzf", archive, "-C", unpacked, ...flags], UNPACK_TIMEOUT_MS);
    rmSync(archive);
    if (failure)
      fail(
        "download_failed",
        `tar cannot unpack ${name}: ${failure}.`,
        "Check that tar and gzip are installed.",
      );
  }
  return unpacked;
}

function putInUse(folder: string, unpacked: string, { name }: Build): void {
  const builds = buildsFolderOf(folder);
  rmSync(join(builds, name), { recursive: true, force: true });
  renameSync(unpacked, join(builds, name));
  replace(folder, (temporary) => symlinkSync(join(basename(builds), name), temporary));
  // A server that runs has its libraries mapped, and does not miss their files.
  for (const other of namesIn(builds)) if (other !== name) rmSync(join(builds, other), { recursive: true });
}

async function install(folder: string, only: BuildKind | undefined, platform: Platform, reporter: Reporter) {
  const current = fetchedBuildIn(folder);
  const kinds = only ? [only] : current ? kindsToUpdate(current, platform) : kindsFor(platform);
  const network = await networkOf(process.env);
  const releases = await llamaReleases(process.env, network);
  const builds = buildsFolderOf(folder);
  mkdirSync(builds, { recursive: true });
  const tryKind = async (kind: BuildKind): Promise<FetchedEngine | string> => {
    const build = findBuild(releases, kind, platform);
    if (!build)
      return `No recent release has a ${NAMES[kind]} build for this machine, with a digest to check.`;
    if (current === build.name && !(await faultOf(folder, kind))) return { build: build.name, isNew: false };
    reporter.onNote(
      `Fetching llama.cpp ${build.name} (${formatBytes(sum(build.archives, ({ size }) => size))}).`,
    );
    const unpacked = await unpack(build, builds, network, reporter);
    const fault = await faultOf(unpacked, kind);
    if (fault) {
      rmSync(unpacked, { recursive: true });
      return `The ${NAMES[kind]} build does not work here: ${fault}.`;
    }
    putInUse(folder, unpacked, build);
    return { build: build.name, isNew: true };
  };
  let refusal = "";
  for (const kind of kinds) {
    if (refusal) reporter.onNote(`${refusal} Trying the ${NAMES[kind]} build.`);
    const outcome = await tryKind(kind);
    if (typeof outcome !== "string") return outcome;
    refusal = outcome;
  }
  return fail(
    "download_failed",
    current ? `${refusal}\nllama.cpp ${current} stays in use.` : refusal,
    current && !only
      ? "Try again once that is fixed, or name another kind with --build."
      : "Install any library that it lacks (libgomp.so.1 is in Debian's libgomp1), or put a llama-server of your own on the PATH.",
  );
}

/** Holds the lock on the builds, and gives an error of the disk a way out. */
function changing<T>(
  folder: string,
  reporter: Pick<Reporter, "onNote">,
  action: () => Promise<T>,
): Promise<T> {
  let waits = 0;
  const onWait = () =>
    waits++ === 0 && reporter.onNote("Another command is fetching llama.cpp. Waiting for it.");
  return withLock(`${folder}.lock`, onWait, action).catch((error) =>
    explainDiskError(error, "XDG_DATA_HOME"),
  );
}

/** Takes the best kind that works, or `only` that one. If none does, the build before stays in use. */
export const fetchEngine = (
  folder: string,
  only: BuildKind | undefined,
  platform: Platform,
  reporter: Reporter,
) => changing<FetchedEngine>(folder, reporter, () => install(folder, only, platform, reporter));

/** Resolves to the build that was in use. */
export const removeEngine = (
  folder: string,
  reporter: Pick<Reporter, "onNote">,
): Promise<string | undefined> =>
  changing(folder, reporter, async () => {
    const build = fetchedBuildIn(folder);
    rmSync(folder, { force: true });
    rmSync(buildsFolderOf(folder), { recursive: true, force: true });
    return build;
  });
