/** `hotdesk doctor --gpu`: tries hotdesk on the user's own cards, one after another. */
import { release } from "node:os";
import type { GpuJson, StatusJson } from "../../api/answers.js";
import { HotdeskError, NoDaemon, refuse } from "../../client/errors.js";
import type { Transport } from "../../client/transport.js";
import { fail } from "../../common/problem.js";
import { describeEffectOnParking, type RehearsalCheck } from "../../common/rehearsal.js";
import { describeXid, deviceIndexOf, selects } from "../../core/index.js";
import { IS_WSL } from "../../hardware/nvidia/park-obstacles.js";
import { pollUntil } from "../../system/time.js";
import { VERSION } from "../../system/version.js";
import type { JsonFlag } from "../commands/options.js";
import { FAILED } from "../exit-codes.js";
import { note, print } from "../output/print.js";
import { shutDown, startPersonalDaemon } from "../requests/local-daemon.js";
import { allChecks, CardRehearsal, unsupported } from "./checks.js";
import { SIZE_MIB } from "./job.js";

const READING_TIMEOUT_MS = 60_000;

/** The report names no host, user, path or UUID, so that it can be pasted in public. */
interface RehearsalReport {
  /** Some card was rehearsed, and every check on every card passed or is not supported. */
  ok: boolean;
  version: string;
  node: string;
  platform: string;
  kernel: string;
  size_mib: number;
  gpu_errors: string[];
  gpus: CardReport[];
}

type CardReport = Pick<
  GpuJson,
  "index" | "slice" | "name" | "vendor" | "driver_version" | "total_mib" | "last_xid"
> & {
  stored: boolean;
  checks: RehearsalCheck[];
};

export async function rehearse(daemon: Transport, options: JsonFlag & { device?: string[] }): Promise<void> {
  if (daemon.remote)
    refuse(
      "`hotdesk doctor --gpu` runs only on the daemon's own machine.",
      "Run it there, without HOTDESK_URL.",
    );
  const report = await withInterruption((interruption) =>
    withDaemon(daemon, async () => {
      const { gpus, gpu_errors } = await statusOnceRead(daemon, interruption);
      const cards: CardReport[] = [];
      for (const gpu of chosenAmong(gpus, options.device ?? [], gpu_errors.length === 0)) {
        if (!options.json && process.stderr.isTTY) note(`Testing GPU ${deviceIndexOf(gpu)}…`);
        cards.push(await rehearseOn(daemon, gpu, interruption));
      }
      return reportOf(cards, gpu_errors);
    }),
  );
  print(options, report, render);
  if (!report.ok) process.exitCode = FAILED;
}

/** At Ctrl-C or SIGTERM, lets `use` clean up before the command dies of that signal. A second signal kills at once. */
async function withInterruption<T>(use: (interruption: AbortSignal) => Promise<T>): Promise<T> {
  const controller = new AbortController();
  const stopListening = () => process.off("SIGINT", interrupt).off("SIGTERM", interrupt);
  function interrupt(signal: NodeJS.Signals) {
    stopListening();
    controller.abort(signal);
  }
  process.on("SIGINT", interrupt).on("SIGTERM", interrupt);
  try {
    return await use(controller.signal);
  } finally {
    stopListening();
    if (controller.signal.aborted) process.kill(process.pid, controller.signal.reason);
  }
}

const statusOf = (daemon: Transport, { fresh = false } = {}) =>
  daemon.get<StatusJson>(`/status?max_queued=1&fresh=${fresh}`);

/** Without persistence mode a driver takes seconds to start, and until then the daemon knows of no card. */
async function statusOnceRead(daemon: Transport, interruption: AbortSignal): Promise<StatusJson> {
  let status = await statusOf(daemon, { fresh: true });
  const isRead = () => status.gpus_stale_seconds === null || status.gpu_errors.length > 0;
  const askAgain = async () => {
    status = await statusOf(daemon, { fresh: true });
    interruption.throwIfAborted();
    return isRead();
  };
  await pollUntil(() => isRead() || askAgain(), { timeoutMs: READING_TIMEOUT_MS });
  if (!isRead()) status.gpu_errors.push("The GPU driver has not answered for a minute.");
  return status;
}

/** A daemon that was started for the rehearsal is ended afterwards, or it would be in the way of `hotdesk serve`. */
async function withDaemon<T>(daemon: Transport, use: () => Promise<T>): Promise<T> {
  const status = await statusOf(daemon).catch((error) => {
    if (!(error instanceof NoDaemon) || daemon.isShared) throw error;
  });
  if (status) return use();
  await startPersonalDaemon(daemon);
  try {
    return await use();
  } finally {
    if ((await statusOf(daemon)).workloads.length > 0) {
      note(
        "A personal daemon was started, and keeps running because it has other work. `hotdesk shutdown` ends it.",
      );
    } else {
      await shutDown(daemon);
    }
  }
}

/** Unless `isComplete`, a selector may name a card that cannot be read, and the report then says why. */
function chosenAmong(gpus: GpuJson[], selectors: string[], isComplete: boolean): GpuJson[] {
  const unknown = selectors.find((selector) => !gpus.some((gpu) => selects(selector, gpu)));
  if (unknown !== undefined && isComplete)
    fail(
      "unknown_device",
      `No GPU matches "${unknown}" among those that hotdesk uses.`,
      "`hotdesk doctor` lists the GPUs, and says which ones hotdesk does not use.",
    );
  return gpus.filter((gpu) => selectors.length === 0 || selectors.some((selector) => selects(selector, gpu)));
}

async function rehearseOn(daemon: Transport, gpu: GpuJson, interruption: AbortSignal): Promise<CardReport> {
  const { uuid, index, slice, name, vendor, driver_version, total_mib, last_xid } = gpu;
  const checks =
    vendor === "nvidia"
      ? await new CardRehearsal(daemon, gpu, IS_WSL, interruption).run()
      : allChecks(unsupported("This test uses CUDA, so it needs an NVIDIA GPU."));
  const stored =
    wasRehearsed(checks) &&
    driver_version !== null &&
    (await daemon.post("/doctor/gpu", { uuid, driver_version, size_mib: SIZE_MIB, checks }).then(
      () => true,
      (error) =>
        error instanceof HotdeskError && error.code === "forbidden" ? false : Promise.reject(error),
    ));
  return { index, slice, name, vendor, driver_version, total_mib, last_xid, stored, checks };
}

const has = (checks: RehearsalCheck[], wanted: RehearsalCheck["result"]) =>
  checks.some(({ result }) => result === wanted);
const hasPassed = (checks: RehearsalCheck[], wanted: RehearsalCheck["name"]) =>
  checks.some(({ name, result }) => name === wanted && result === "passed");
const wasRehearsed = (checks: RehearsalCheck[]) => has(checks, "passed") || has(checks, "failed");

function reportOf(gpus: CardReport[], gpu_errors: string[]): RehearsalReport {
  const checks = gpus.flatMap((gpu) => gpu.checks);
  return {
    ok: has(checks, "passed") && !has(checks, "failed") && !has(checks, "skipped") && gpu_errors.length === 0,
    version: VERSION,
    node: process.version,
    platform: `${process.platform} ${process.arch}`,
    kernel: release(),
    size_mib: SIZE_MIB,
    gpu_errors,
    gpus,
  };
}

function renderCard({ checks, stored, ...gpu }: CardReport): string {
  const driver = gpu.driver_version ? `, driver ${gpu.driver_version}` : "";
  const lines = checks.map(({ name, result, message, took_ms }) => {
    const took = took_ms === null ? "" : `${(took_ms / 1000).toFixed(2)} s`;
    return `  ${name.padEnd(13)}${result.padEnd(13)}${took.padStart(7)}  ${message}`;
  });
  return [
    `GPU ${deviceIndexOf(gpu)}  ${gpu.name}${driver}`,
    ...(wasRehearsed(checks) ? lines : [`  Not tested. ${checks[0]?.message}`]),
    ...(stored && has(checks, "failed") ? [`  ${describeEffectOnParking(checks)}`] : []),
    ...(gpu.last_xid === null ? [] : [`  Before this, the driver reported ${describeXid(gpu.last_xid)}.`]),
    ...(wasRehearsed(checks) && !stored ? ["The result was not stored, as only an admin may store it."] : []),
  ].join("\n");
}

function verdictOf({ ok, gpus, gpu_errors }: RehearsalReport): string {
  const checks = gpus.flatMap((gpu) => gpu.checks);
  if (ok) return has(checks, "unsupported") ? "All that the driver supports works." : "Everything works.";
  if (has(checks, "failed"))
    return "A check has failed. For a bug report, run `hotdesk doctor --gpu --json`.";
  if (has(checks, "skipped")) return "Not every GPU was tested.";
  if (gpu_errors.length > 0) return "Not every GPU can be read. `hotdesk doctor` says more.";
  return "There is no NVIDIA GPU to test. `hotdesk doctor` says what hotdesk sees.";
}

const ABOUT_ALL_JOBS =
  "A checkpoint and its restore have worked, so jobs can be parked here. With `parking: {allJobs: true}` in the config, " +
  "any job makes way for a request or a session, and continues afterwards.";

function render(report: RehearsalReport): string {
  const canPark = report.gpus.some(({ checks }) => !has(checks, "failed") && hasPassed(checks, "restore"));
  const advice = canPark ? [ABOUT_ALL_JOBS] : [];
  return [...report.gpus.map(renderCard), ...report.gpu_errors, verdictOf(report), ...advice].join("\n\n");
}
