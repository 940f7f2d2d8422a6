/** `hotdesk pause -- COMMAND`. The pause lasts as long as a connection, so it ends even if this process is killed. */

import { spawn } from "node:child_process";
import { existsSync } from "node:fs";
import type { StatusJson } from "../../api/answers.js";
import { isUnreachable } from "../../client/errors.js";
import { type Transport, throughRestarts } from "../../client/transport.js";
import { messageOf } from "../../common/problem.js";
import { findProgram } from "../../system/programs.js";
import { exitCodeOf } from "../../system/wrapper.js";
import { say } from "../output/print.js";
import { Signals } from "./signals.js";

/** As a shell's. */
const [CANNOT_RUN, NOT_FOUND] = [126, 127];
const SLOW_MS = 1000;

/** Resolves to the command's exit code. A launcher's game has to start whatever becomes of the pause. */
export async function runPaused(
  daemon: Transport,
  argv: string[],
  terms: object,
  onPaused: (status: StatusJson) => void,
): Promise<number> {
  const [program = ""] = argv;
  if (!findProgram(program)) {
    const isThere = program.includes("/") && existsSync(program);
    say(`Cannot run ${program}: ${isThere ? "it is not executable" : "there is no such program"}.`);
    return isThere ? CANNOT_RUN : NOT_FOUND;
  }
  const ended = new AbortController();
  const slow = setTimeout(() => say("Waiting for the GPUs to be freed."), SLOW_MS);
  const pause = async () => {
    const events = await daemon.events<StatusJson>("POST", "/pause", {
      body: { ...terms, hold: true },
      signal: ended.signal,
    });
    return { events, status: (await events.next()).value?.data as StatusJson };
  };
  let held = await pause().catch((error) => {
    say(`Nothing is paused. ${messageOf(error)}`);
    return isUnreachable(error) ? undefined : null;
  });
  clearTimeout(slow);
  if (held) onPaused(held.status);
  // A daemon that starts meanwhile has to be asked again.
  const keepPaused = async () => {
    while (held !== null) {
      await held?.events.next().catch(() => undefined);
      held = await throughRestarts(() => (ended.signal.aborted ? Promise.resolve(null) : pause()));
    }
  };
  keepPaused().catch(() => undefined);
  try {
    return await run(argv);
  } finally {
    ended.abort();
  }
}

function run([program = "", ...args]: string[]): Promise<number> {
  const signals = new Signals((signal, hasReachedGroup) => hasReachedGroup || child.kill(signal));
  const child = spawn(program, args, { stdio: "inherit" });
  return new Promise((resolve) => {
    child.once("error", (error) => {
      say(`Cannot run ${program}: ${error.message}.`);
      resolve(CANNOT_RUN);
    });
    void exitCodeOf(child).then((exitCode) => {
      signals.dieAsTheCommandDid(exitCode);
      resolve(exitCode);
    });
  });
}
