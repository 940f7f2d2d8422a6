/** One try at handing one event to a webhook or a command. */
import { spawn } from "node:child_process";
import type { Socket } from "node:net";
import { fileURLToPath } from "node:url";
import { describeExit } from "../common/format.js";
import { messageOf } from "../common/problem.js";
import type { Command } from "../drivers/driver.js";
import { asUser } from "../drivers/launcher.js";
import { findProgram } from "../system/programs.js";
import type { User } from "../system/user.js";
import { VERSION } from "../system/version.js";
import { exitCodeOf, openGate } from "../system/wrapper.js";
import { loginEnvOf } from "../users/account.js";
import type { Users } from "../users/users.js";
import { type Content, urlFor } from "./formats.js";
import type { Signed } from "./signature.js";
import type { NotifyTarget, Webhook } from "./target.js";
import { type Failure, failureOf, post, type WebhookRequest, type WebhookResult } from "./webhook.js";

const QUOTED_CHARACTERS = 200;
/** The end of stderr that is kept, which has to hold a whole `WebhookResult`. */
const STDERR_CHARACTERS = 1000;

/** Kills the command's process group if fd 3 closes with nothing written, as when the daemon dies. */
const DIE_WITH_DAEMON = '(read -r _ <&3 || kill -s KILL 0) 2>&- & exec "$@" 3<&-';

/** This file runs from dist/notify or dist/cli. */
const WEBHOOK_PROCESS = fileURLToPath(new URL("../notify/webhook-process.js", import.meta.url));

/** Resolves to `undefined` once the target has confirmed the event. Gives up on abort. */
export type SendEvent = (
  target: NotifyTarget,
  event: Signed & Content,
  signal: AbortSignal,
) => Promise<Failure | undefined>;

export const senderFor =
  (users: Users): SendEvent =>
  async ({ to, of, format }, event, signal) => {
    try {
      const user = of && users.isSystem ? await users.toRunAs(of) : undefined;
      if ("url" in to) {
        const request = requestOf({ ...to, url: urlFor(format, to.url) }, event);
        return user ? await postAs(user, request, signal) : failureOf(await post(request, signal));
      }
      const env = {
        ...(user ? loginEnvOf(user) : users.inherited),
        ...(to.path && { PATH: to.path }),
        HOTDESK_EVENT_ID: event.id,
        HOTDESK_EVENT_TIMESTAMP: event.timestamp,
        HOTDESK_EVENT_SIGNATURE: event.signature,
      };
      return await run({ ...to, env }, user ?? users.service, event.body, signal, (code, stderr) => ({
        cause: `it ${describeExit(code)}${stderr ? ` (${stderr.slice(-QUOTED_CHARACTERS)})` : ""}`,
        permanent: false,
      }));
    } catch (error) {
      return { cause: messageOf(error), permanent: true };
    }
  };

const requestOf = (
  { url, headers }: Webhook,
  { id, timestamp, signature, body, headers: ofFormat }: Signed & Content,
): WebhookRequest => ({
  url,
  body,
  privateHeaders: headers,
  headers: {
    ...ofFormat,
    "user-agent": `hotdesk/${VERSION}`,
    ...headers,
    "webhook-id": id,
    "webhook-timestamp": timestamp,
    "webhook-signature": signature,
  },
});

function postAs(user: User, request: WebhookRequest, signal: AbortSignal): ReturnType<SendEvent> {
  const { NODE_EXTRA_CA_CERTS } = process.env;
  const command = { argv: [process.execPath, WEBHOOK_PROCESS], env: { NODE_EXTRA_CA_CERTS }, cwd: "/" };
  return run(command, user, JSON.stringify(request), signal, senderFailure);
}

/** `line` is a `WebhookResult`, unless the webhook's process crashed. */
function senderFailure(code: number, line: string): Failure {
  const crash = {
    cause: line.slice(-QUOTED_CHARACTERS) || `its sender ${describeExit(code)}`,
    permanent: false,
  };
  try {
    return failureOf(JSON.parse(line) as WebhookResult) ?? crash;
  } catch {
    return crash;
  }
}

/** `failureAfter` is given an exit code other than 0, and the last line of stderr. */
function run(
  command: Command,
  user: User | undefined,
  input: string,
  signal: AbortSignal,
  failureAfter: (code: number, stderr: string) => Failure,
): ReturnType<SendEvent> {
  const { argv, env, cwd } = user ? asUser(user, command) : command;
  if (signal.aborted) return Promise.resolve({ cause: "it was cancelled", permanent: false });
  if (!findProgram(argv[0] ?? "", env.PATH, cwd))
    return Promise.resolve({ cause: "its program cannot be found or run", permanent: true });
  return new Promise((resolve) => {
    const args = ["-c", DIE_WITH_DAEMON, "hotdesk", ...argv];
    const child = spawn("/bin/sh", args, {
      cwd,
      env,
      detached: true,
      stdio: ["pipe", "ignore", "pipe", "pipe"],
    });
    child.once("error", (error) =>
      resolve({ cause: `it cannot be run (${error.message})`, permanent: false }),
    );
    if (child.pid === undefined) return;
    let stderr = "";
    // stderr is read to its end, as a process that the command left in the background may still write to it.
    (child.stderr as Socket)
      .unref()
      .setEncoding("utf8")
      .on("data", (text: string) => {
        stderr = (stderr + text).slice(-STDERR_CHARACTERS);
      });
    // A command need not read its input.
    child.stdin?.on("error", () => undefined).end(`${input}\n`);
    const kill = () => openGate(child, false);
    signal.addEventListener("abort", kill);
    void exitCodeOf(child).then((code) => {
      signal.removeEventListener("abort", kill);
      if (!signal.aborted) openGate(child, true);
      const lastLine = () => stderr.trim().split("\n").at(-1) ?? "";
      setImmediate(() => resolve(code === 0 ? undefined : failureAfter(code, lastLine())));
    });
  });
}
