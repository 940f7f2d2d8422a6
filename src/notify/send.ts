/** One try at handing one event to a webhook or a command. */
import { spawn } from "node:child_process";
import type { Socket } from "node:net";
import { request } from "undici";
import { describeExit } from "../core/format.js";
import { messageOf } from "../core/problem.js";
import type { Command } from "../drivers/driver.js";
import { asUser } from "../drivers/launcher.js";
import { findProgram } from "../system/programs.js";
import type { User } from "../system/user.js";
import { VERSION } from "../system/version.js";
import { exitCodeOf, openGate } from "../system/wrapper.js";
import { loginEnvOf } from "../users/account.js";
import type { Users } from "../users/users.js";
import type { Signed } from "./signature.js";
import type { Target, Webhook } from "./target.js";

const QUOTED_CHARACTERS = 200;

/** Its process group is killed if the pipe on 3 closes with no word, as it does when the daemon dies. */
const ON_A_LEASH = '(read -r _ <&3 || kill -s KILL 0) 2>&- & exec "$@" 3<&-';

export interface Failure {
  cause: string;
  /** To try again at once would be of no use. */
  permanent: boolean;
}

/** Resolves to nothing once the target has confirmed the event. It gives up on abort. */
export type Send = (target: Target, event: Signed, signal: AbortSignal) => Promise<Failure | undefined>;

export const senderFor =
  (users: Users): Send =>
  async ({ to, of }, event, signal) => {
    if ("url" in to) return post(to, event, signal);
    try {
      const user = of && users.isSystem ? await users.toRunAs(of) : users.service;
      const env = { ...(of && user ? loginEnvOf(user) : users.inherited), ...(to.path && { PATH: to.path }) };
      return await run({ ...to, env }, user, event, signal);
    } catch (error) {
      return { cause: messageOf(error), permanent: true };
    }
  };

async function post({ url, headers }: Webhook, event: Signed, signal: AbortSignal): ReturnType<Send> {
  try {
    const { statusCode, body } = await request(url, {
      method: "POST",
      headers: {
        "content-type": "application/json",
        "user-agent": `hotdesk/${VERSION}`,
        ...headers,
        "webhook-id": event.id,
        "webhook-timestamp": event.timestamp,
        "webhook-signature": event.signature,
      },
      body: event.body,
      signal,
      headersTimeout: 0,
    });
    // The status is the answer. A body that never ends must not undo it.
    body.dump({ limit: 2 ** 16, signal: AbortSignal.timeout(1000) }).catch(() => undefined);
    if (statusCode < 300) return undefined;
    const advice = statusCode < 400 ? ", and redirects are not followed" : "";
    const permanent = statusCode < 500 && statusCode !== 408 && statusCode !== 429;
    return { cause: `it answered ${statusCode}${advice}`, permanent };
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    return { cause: `it cannot be reached (${code ?? messageOf(error)})`, permanent: false };
  }
}

function run(hook: Command, user: User | undefined, event: Signed, signal: AbortSignal): ReturnType<Send> {
  const own: Command["env"] = {
    ...hook.env,
    HOTDESK_EVENT_ID: event.id,
    HOTDESK_EVENT_TIMESTAMP: event.timestamp,
    HOTDESK_EVENT_SIGNATURE: event.signature,
  };
  const { argv, env, cwd } = user ? asUser(user, { ...hook, env: own }) : { ...hook, env: own };
  if (signal.aborted) return Promise.resolve({ cause: "it was called off", permanent: false });
  if (!findProgram(argv[0] ?? "", env.PATH, cwd))
    return Promise.resolve({ cause: "its program cannot be found or run", permanent: true });
  return new Promise((resolve) => {
    const child = spawn("/bin/sh", ["-c", ON_A_LEASH, "hotdesk", ...argv], {
      ...{ cwd, env, detached: true },
      stdio: ["pipe", "ignore", "pipe", "pipe"],
    });
    child.once("error", (error) =>
      resolve({ cause: `it cannot be run (${error.message})`, permanent: false }),
    );
    if (child.pid === undefined) return;
    let said = "";
    // Read to its end, as what the command leaves in the background may still write to it.
    (child.stderr as Socket)
      .unref()
      .setEncoding("utf8")
      .on("data", (text: string) => {
        said = (said + text).slice(-QUOTED_CHARACTERS);
      });
    // A command need not read its input.
    child.stdin?.on("error", () => undefined).end(`${event.body}\n`);
    const kill = () => openGate(child, false);
    signal.addEventListener("abort", kill);
    void exitCodeOf(child).then((code) => {
      signal.removeEventListener("abort", kill);
      if (!signal.aborted) openGate(child, true);
      setImmediate(() => {
        const lastLine = said.trim().split("\n").at(-1);
        const cause = `it ${describeExit(code)}${lastLine ? ` (${lastLine})` : ""}`;
        resolve(code === 0 ? undefined : { cause, permanent: false });
      });
    });
  });
}
