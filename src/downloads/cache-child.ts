/** The parent's side of `download-process.ts`. */
import { spawn } from "node:child_process";
import { fileURLToPath } from "node:url";
import { ProblemError } from "../common/problem.js";
import { tryGet } from "../system/try.js";
import { type CacheMessage, type CacheTask, cacheMessage } from "./cache-task.js";
import type { Reporter } from "./progress.js";

/** This file runs from dist/downloads or dist/cli. */
export const DOWNLOAD_PROCESS = fileURLToPath(new URL("../downloads/download-process.js", import.meta.url));

const MAX_LINE_CHARACTERS = 2 ** 16;
const QUOTED_CHARACTERS = 1000;

type Outcome = Extract<CacheMessage, { type: "downloaded" | "deleted" }>;

/** `argv` runs `DOWNLOAD_PROCESS`. Settles only once that is gone, and its locks with it. */
export function runCacheTask(
  { argv: [program = "", ...args], env, cwd }: { argv: string[]; env: NodeJS.ProcessEnv; cwd: string },
  task: CacheTask,
  reporter?: Reporter,
  signal?: AbortSignal,
): Promise<Outcome> {
  return new Promise((resolve, reject) => {
    // In a session of its own, Ctrl-C does not end the child before the daemon has drained.
    const child = spawn(program, args, { env, cwd, detached: true, killSignal: "SIGKILL", signal });
    let outcome: Outcome | ProblemError | undefined;
    let [unread, complaint] = ["", ""];
    const take = (line: string) => {
      const message = tryGet(() => cacheMessage.parse(JSON.parse(line)));
      if (message?.type === "progress") reporter?.onProgress(message.progress);
      else if (message?.type === "note") reporter?.onNote(message.message);
      else if (message?.type === "failed") outcome = new ProblemError(message.problem);
      else outcome = message ?? outcome;
    };
    const complain = (text: string) => {
      complaint = (complaint + text).slice(0, QUOTED_CHARACTERS);
    };
    child.on("error", (error) => complain(error.message));
    child.on("close", (code, killer) => {
      outcome ??= new ProblemError({
        code: "download_failed",
        message: `The download process has ended with ${killer ?? `code ${code}`}.\n${complaint}`.trim(),
        hint: "Try again. The models' user has to be able to run Node, and to read hotdesk's own files.",
      });
      if (outcome instanceof ProblemError) reject(outcome);
      else resolve(outcome);
    });
    if (child.pid === undefined) return;
    child.stderr.setEncoding("utf8").on("data", complain);
    child.stdout.setEncoding("utf8").on("data", (text: string) => {
      const lines = (unread + text).split("\n");
      unread = (lines.pop() ?? "").slice(0, MAX_LINE_CHARACTERS);
      for (const line of lines) take(line);
    });
    child.stdin.on("error", () => undefined).write(`${JSON.stringify(task)}\n`);
  });
}
