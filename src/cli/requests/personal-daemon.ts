import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, mkdirSync, openSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { isUnreachable } from "../../client/errors.js";
import type { Transport } from "../../client/transport.js";
import { fail } from "../../common/problem.js";
import { pollUntil } from "../../system/time.js";
import { selfArgv } from "../self.js";

const START_TIMEOUT_MS = 30_000;

/** Starts a daemon with no gateway, which outlives this command. Two that race leave one. */
export async function startPersonalDaemon(daemon: Transport): Promise<void> {
  const { home } = daemon;
  mkdirSync(home, { recursive: true, mode: 0o700 });
  const errorsFile = join(home, "start.log");
  const errors = openSync(errorsFile, "w", 0o600);
  const { HOTDESK_ID: _id, HOTDESK_ATTEMPT: _attempt, HOTDESK_CONFIG: config, ...env } = process.env;
  const [node, main] = selfArgv();
  // It runs in the state folder, so that a config which happens to be in this one is not taken for its own.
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
    daemon.ask("GET", "/models").then(
      () => true,
      (error) => !isUnreachable(error),
    );
  const complaint = () => readFileSync(errorsFile, "utf8").trim();
  const hasFailed = () =>
    child.exitCode !== null && /\((invalid_config|internal_error)\)|Cannot/.test(complaint());
  await pollUntil(async () => hasFailed() || answers(), { timeoutMs: START_TIMEOUT_MS });
  if (!(await answers()))
    fail(
      "cannot_start",
      `No daemon was running, and one could not be started.\n${complaint()}`,
      "Try `hotdesk serve`.",
    );
}
