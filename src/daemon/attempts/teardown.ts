/** Ends an attempt: stop command or SIGTERM, then SIGKILL, then confirmation. Safe to repeat. */

import type { Exit } from "../../core/index.js";
import { type Command, NO_LIMITS, type Run } from "../../drivers/driver.js";
import type { LogFile } from "../../store/log-file.js";
import { isListening } from "../../system/ports.js";
import { nowMs, pollUntil } from "../../system/time.js";
import { TopDownStop } from "../../system/top-down.js";
import type { Parts } from "../parts.js";

/** SIGKILL is not instant: a large process takes seconds to hand back its memory. */
const KILL_WAIT_MS = 10_000;
const PID = "${PID}";

/** Stored before the launch, so that a later daemon can end the attempt whatever its config says. */
export interface Teardown {
  /** The stop command. `env` holds only additions to the daemon's own. */
  stop: Command | null;
  /** Sent where there is no stop command, or it fails. */
  signals: NodeJS.Signals[];
  /** An address that has to fall silent, for a server that may be outside the process tree. */
  address: string | null;
}

interface TeardownTarget {
  token: string;
  run: Run;
  teardown: Teardown;
  log: LogFile;
  /** Whether the main program is signalled before its children. */
  isTopDown: boolean;
}

/** Resolves to undefined once the attempt is gone, or to a description of what survives. */
export async function tearDown(
  parts: Parts,
  target: TeardownTarget,
  killAfterMs: number,
): Promise<string | undefined> {
  const { run, teardown } = target;
  const answers = async () => teardown.address !== null && (await isListening(new URL(teardown.address)));
  const isGone = async () => run.remains() === undefined && !(await answers());
  const killAtMs = nowMs() + killAfterMs;

  await run.settleStart(killAfterMs);
  if (target.isTopDown) {
    const stop = new TopDownStop(() => run.programs());
    await pollUntil(() => !stop.advance(), { timeoutMs: killAtMs - nowMs() });
  }
  if (!(await runStopCommand(parts, target, killAfterMs))) run.terminate(teardown.signals);
  if (await pollUntil(isGone, { timeoutMs: killAtMs - nowMs() })) return undefined;
  const obstacle = (await killAll(run)) ? undefined : run.remains();
  if (obstacle !== undefined) return obstacle;
  if (await pollUntil(isGone, { timeoutMs: Math.min(killAfterMs, KILL_WAIT_MS) })) return undefined;
  return `its processes are gone, but a server still listens at ${teardown.address}`;
}

function killAll(run: Run): Promise<boolean> {
  const killed = () => {
    run.kill();
    return run.remains() === undefined;
  };
  return pollUntil(killed, { timeoutMs: KILL_WAIT_MS });
}

/** Whether there is a stop command, and it succeeded. */
async function runStopCommand(
  { drivers, users }: Parts,
  { token, run, teardown: { stop }, log }: TeardownTarget,
  timeoutMs: number,
): Promise<boolean> {
  if (!stop) return false;
  const needsPid = stop.argv.some((word) => word.includes(PID));
  const pid = needsPid ? run.mainPid() : undefined;
  if (needsPid && pid === undefined) return false;
  const command = {
    ...stop,
    argv: stop.argv.map((word) => word.replaceAll(PID, `${pid}`)),
    env: { ...users.inherited, ...stop.env },
    user: users.service,
    logFile: log.path,
    limits: NO_LIMITS,
  };
  const stopper = await drivers.process.startAlone(`${token}-stop`, command).catch(() => undefined);
  if (!stopper) return false;

  await stopper.release();
  let exitCode: Exit | undefined;
  void stopper.exited.then((code) => {
    exitCode = code;
  });
  await pollUntil(() => exitCode !== undefined, { timeoutMs });
  await stopper.flushed();
  const succeeded = exitCode === 0;
  const outcome = exitCode === undefined ? "did not finish in time" : `exited with code ${exitCode}`;
  if (!succeeded) log.append(`[hotdesk] cmdStop ${outcome}\n`);
  await killAll(stopper);
  stopper.dispose();
  return succeeded;
}
