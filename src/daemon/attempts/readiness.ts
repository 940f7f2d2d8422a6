/** Waits for a launched engine to serve, for as long as it makes progress. */

import { existsSync } from "node:fs";
import { formatDuration } from "../../common/format.js";
import { messageOf } from "../../common/problem.js";
import type { Run } from "../../drivers/driver.js";
import type { LogFile } from "../../store/log-file.js";
import { isListening } from "../../system/ports.js";
import { nowMs, pollUntil, sleep } from "../../system/time.js";
import type { Backend } from "../backends/backend.js";
import { engineClientOf, pathAt } from "../backends/engine-client.js";
import { isCertainMistake, isReady, mistakeShownBy, type ProbeResult } from "./probe-result.js";

const PROBE_TIMEOUT_MS = 30_000;
/** More I/O than the health checks themselves cause. */
const PROGRESS_BYTES = 32 * 1024;
const PROGRESS_MIB = 8;
/** Of one core: more than it takes to answer the health checks. */
const IDLE_CPU = 0.25;
/** How long an idle server that shows a mistake is waited for: 10 s and 30 s with the default `startTimeout`. */
const idleLimitMs = (startTimeoutMs: number, isCertain: boolean): number =>
  isCertain ? Math.max(1000, startTimeoutMs / 30) : Math.max(30_000, startTimeoutMs / 10);

type Readiness = { ready: true; outside: boolean } | { ready: false; cause: string };

export async function awaitReady(
  backend: Backend,
  run: Run,
  log: LogFile,
  signal: AbortSignal,
): Promise<Readiness> {
  const { recipe, url } = backend;
  // No other user can listen in a socket's private folder.
  const listensThere = () => backend.socket !== undefined || run.listensAt(url);
  const done = new AbortController();
  const finish = () => done.abort();
  signal.addEventListener("abort", finish);
  if (signal.aborted) finish();
  let last: ProbeResult = {};
  const mistake = () => mistakeShownBy(last, backend, run);
  const patienceMs = () =>
    mistake() ? idleLimitMs(recipe.startTimeoutMs, isCertainMistake(last, backend)) : Infinity;
  const stalled = untilStalled(backend, run, log, patienceMs, done.signal).finally(finish);
  stalled.catch(() => undefined);

  const isHealthy = async () => {
    const result = await probe(backend, done.signal);
    if (!done.signal.aborted) last = result;
    return isReady(result);
  };
  const answered = await pollUntil(isHealthy, { signal: done.signal });
  const { warmUp } = recipe.engine ?? {};
  let refusal: string | undefined;
  if (answered && warmUp && (recipe.spec.mayRunOutside || listensThere() !== false)) {
    const client = engineClientOf(backend, Infinity, done.signal);
    refusal = await warmUp(client, recipe.model).then(() => undefined, messageOf);
  }
  const hasStalled = done.signal.aborted;
  finish();
  if (refusal !== undefined && !hasStalled) return { ready: false, cause: `did not load: ${refusal}` };
  if (!answered || refusal !== undefined) {
    const limit = `${formatDuration(recipe.startTimeoutMs)} (startTimeout)`;
    const how = (await stalled) === "idle" ? "has gone idle" : `made no progress for ${limit}`;
    const answer = mistake() ?? (last.status === undefined ? "did not answer" : `answered ${last.status}`);
    return { ready: false, cause: `${how}, and ${backend.checkedAt} ${answer}` };
  }
  const listens = listensThere();
  if (listens === false && !recipe.spec.mayRunOutside) {
    const advice = "If its command starts the server elsewhere, such as in a container, give it a cmdStop";
    return { ready: false, cause: `does not own ${url.host}: something else listens there. ${advice}` };
  }
  return { ready: true, outside: recipe.spec.mayRunOutside && listens !== true };
}

async function probe(backend: Backend, signal: AbortSignal): Promise<ProbeResult> {
  const { pool, url, recipe, ownKey } = backend;
  // A failed connection costs far more than this look, and takes that time from the engine as it starts.
  if (backend.socket !== undefined && !existsSync(backend.socket)) return { errorCode: "ECONNREFUSED" };
  if (recipe.checkEndpoint === null) return (await isListening(backend.socket ?? url)) ? { status: 200 } : {};
  try {
    const { statusCode, body } = await pool.request({
      method: "GET",
      path: pathAt(url, recipe.checkEndpoint),
      headers: backend.withKey(ownKey ? ["authorization", `Bearer ${ownKey}`] : []),
      signal,
      headersTimeout: PROBE_TIMEOUT_MS,
      bodyTimeout: PROBE_TIMEOUT_MS,
    });
    await body.dump();
    return { status: statusCode };
  } catch (error) {
    return { errorCode: (error as NodeJS.ErrnoException).code };
  }
}

/**
 * Progress is output, data read or written, or memory taken. Busy CPU is not: a hang can spin. A server that is idle
 * too, and shows a mistake in its config, has finished loading, so it gets only `patienceMs`.
 */
async function untilStalled(
  { recipe }: Backend,
  run: Run,
  log: LogFile,
  patienceMs: () => number,
  signal: AbortSignal,
): Promise<"idle" | undefined> {
  const { startTimeoutMs, checkEndpoint } = recipe;
  const isAboutOurProbe = (line: string) => line.includes(`GET ${checkEndpoint}`) || line.includes("/health");
  let last = { atMs: nowMs(), logEnd: log.end, transferredBytes: 0, memoryMib: 0 };
  let busy = { atMs: last.atMs, cpuMs: 0 };
  const periodMs = Math.min(1000, startTimeoutMs / 4);
  while (!signal.aborted && nowMs() - last.atMs < startTimeoutMs) {
    await sleep(periodMs, signal);
    if (signal.aborted) break;
    const usage = run.usage();
    const { transferredBytes, memoryMib } = usage ?? last;
    const grew = memoryMib >= last.memoryMib + PROGRESS_MIB;
    const spoke = log
      .tail(last.logEnd, PROGRESS_BYTES)
      .split("\n")
      .some((line) => line.trim() && !isAboutOurProbe(line));
    const moved = grew || spoke || transferredBytes >= last.transferredBytes + PROGRESS_BYTES;
    last = {
      atMs: moved ? nowMs() : last.atMs,
      logEnd: log.end,
      transferredBytes,
      memoryMib: grew ? memoryMib : last.memoryMib,
    };
    // A server that runs elsewhere may be busy unseen.
    const isIdle =
      usage && !recipe.spec.mayRunOutside && !moved && usage.cpuMs - busy.cpuMs < periodMs * IDLE_CPU;
    const limitMs = patienceMs();
    busy = { atMs: isIdle && limitMs < Infinity ? busy.atMs : nowMs(), cpuMs: usage?.cpuMs ?? 0 };
    if (nowMs() - busy.atMs >= limitMs) return "idle";
  }
  return undefined;
}
