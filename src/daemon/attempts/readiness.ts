/** Waits for a launched engine to serve, for as long as it makes progress. */

import { formatDuration } from "../../common/format.js";
import { messageOf } from "../../common/problem.js";
import type { Run } from "../../drivers/driver.js";
import type { LogFile } from "../../store/log-file.js";
import { isListening } from "../../system/ports.js";
import { nowMs, pollUntil, sleep } from "../../system/time.js";
import type { Backend } from "../backends/backend.js";
import { engineClientOf, pathAt } from "../backends/engine-client.js";

const PROBE_TIMEOUT_MS = 30_000;
/** More I/O than the health checks themselves cause. */
const PROGRESS_BYTES = 32 * 1024;
const PROGRESS_MIB = 8;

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
  const stalled = untilStalled(backend, run, log, done.signal).finally(finish);
  stalled.catch(() => undefined);

  let answer = "did not answer";
  const isHealthy = async () => {
    const status = await probe(backend, done.signal);
    if (status !== undefined)
      answer = `answered ${status}${status === 404 ? ". Set its checkEndpoint to a path that it has" : ""}`;
    return status === 200;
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
    await stalled;
    const limit = `${formatDuration(recipe.startTimeoutMs)} (startTimeout)`;
    return { ready: false, cause: `made no progress for ${limit}, and ${backend.checkedAt} ${answer}` };
  }
  const listens = listensThere();
  if (listens === false && !recipe.spec.mayRunOutside) {
    const advice = "If its command starts the server elsewhere, such as in a container, give it a cmdStop";
    return { ready: false, cause: `does not own ${url.host}: something else listens there. ${advice}` };
  }
  return { ready: true, outside: recipe.spec.mayRunOutside && listens !== true };
}

async function probe(backend: Backend, signal: AbortSignal): Promise<number | undefined> {
  const { pool, url, recipe } = backend;
  if (recipe.checkEndpoint === null) return (await isListening(backend.socket ?? url)) ? 200 : undefined;
  try {
    const { statusCode, body } = await pool.request({
      method: "GET",
      path: pathAt(url, recipe.checkEndpoint),
      headers: backend.withKey([]),
      signal,
      headersTimeout: PROBE_TIMEOUT_MS,
      bodyTimeout: PROBE_TIMEOUT_MS,
    });
    await body.dump();
    return statusCode;
  } catch {
    return undefined;
  }
}

/** Progress is output, data read or written, or memory taken. Busy CPU is not: a hang can spin. */
async function untilStalled({ recipe }: Backend, run: Run, log: LogFile, signal: AbortSignal): Promise<void> {
  const { startTimeoutMs, checkEndpoint } = recipe;
  const isAboutOurProbe = (line: string) => line.includes(`GET ${checkEndpoint}`) || line.includes("/health");
  let last = { atMs: nowMs(), logEnd: log.end, transferredBytes: 0, memoryMib: 0 };
  while (!signal.aborted && nowMs() - last.atMs < startTimeoutMs) {
    await sleep(Math.min(1000, startTimeoutMs / 4), signal);
    if (signal.aborted) return;
    const { transferredBytes, memoryMib } = run.usage() ?? last;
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
  }
}
