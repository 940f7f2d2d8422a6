import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, mkdirSync, openSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import type { ShutdownJson } from "../../api/answers.js";
import { isUnreachable } from "../../client/errors.js";
import type { Transport } from "../../client/transport.js";
import { fail } from "../../common/problem.js";
import { processInfo } from "../../system/proc.js";
import { pollUntil } from "../../system/time.js";
import { selfArgv } from "../self.js";

const START_TIMEOUT_MS = 30_000;

/** Waits for the process to exit, so that a script's next `serve` finds the folder and the port free. */
export async function shutDown(daemon: Transport, body = {}): Promise<ShutdownJson> {
  const result = await daemon.post<Partial<ShutdownJson> & { pid: number }>("/shutdown", body);
  await pollUntil(() => !processInfo(result.pid), { timeoutMs: 10_000 });
  // After an upgrade, this command ends the daemon of the release before.
  return { parked: [], unparked: [], ...result };
}

/** Starts a daemon with no gateway, which outlives this command. If two commands race, one daemon remains. */
export async function startPersonalDaemon(daemon: Transport): Promise<void> {
  const { home } = daemon;
  mkdirSync(home, { recursive: true, mode: 0o700 });
  const errorsFile = join(home, "start.log");
  const errors = openSync(errorsFile, "w", 0o600);
  const { HOTDESK_ID: _id, HOTDESK_ATTEMPT: _attempt, HOTDESK_CONFIG: config, ...env } = process.env;
  const [node, main] = selfArgv();
  // The daemon runs in the state folder, so that it does not pick up a config from the current folder.
  const child = spawn(node, [main, "serve", "--socket-only", "--quiet"], {
    cwd: home,
    env: { ...env, HOTDESK_HOME: home, ...(config && { HOTDESK_CONFIG: resolve(config) }) },
    detached: true,
    stdio: ["ignore", "ignore", errors],
  });
  closeSync(errors);
  await once(child, "spawn");
  child.unref();

  const answers = () =>
    daemon.get("/models").then(
      () => true,
      (error) => !isUnreachable(error),
    );
  const complaint = () => readFileSync(errorsFile, "utf8").trim();
  const hasFailed = () =>
    child.exitCode !== null && /\((invalid_config|internal_error)\)|Cannot/.test(complaint());
  await pollUntil(async () => hasFailed() || answers(), { timeoutMs: START_TIMEOUT_MS });
  if (await answers()) return;
  const message = `No daemon was running, and one could not be started.\n${complaint()}`;
  fail("cannot_start", message, "Try `hotdesk serve`.");
}
