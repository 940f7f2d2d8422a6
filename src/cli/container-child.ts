/**
 * Joins this terminal to a container. Where `socket` is the runtime's own, a restart of the daemon cuts nothing.
 * A system-wide daemon passes the streams on itself, and they are joined again once it is back.
 */
import type { Duplex } from "node:stream";
import { isatty } from "node:tty";
import { EngineApi, framesOf } from "../drivers/container/api.js";
import { type Inspection, isAlive } from "../drivers/container/state.js";
import { Refusal } from "../drivers/runtime.js";
import { isInForeground } from "../system/proc.js";
import { pollUntil, sleep } from "../system/time.js";
import type { Child } from "./child.js";
import { say } from "./output.js";

/** The runtime's own, Ctrl-P Ctrl-Q, would hold back the Ctrl-P of a shell. */
const DETACH_KEYS = "ctrl-@,ctrl-^,ctrl-_";
/** From the end of its streams until its runtime knows that it has exited. */
const SETTLE_MS = 3000;
const REJOIN_MS = 30_000;

export async function containerChild({ socket, id }: { socket: string; id: string }): Promise<Child> {
  const api = new EngineApi(socket);
  const post = <T>(action: string, query: Record<string, string> = {}) =>
    api.ask<T>("POST", `/containers/${id}/${action}`, { query }).catch(() => undefined);
  const inspect = () => api.ask<Inspection>("GET", `/containers/${id}/json`);
  const { Config } = await inspect();
  const query = { stream: "1", stdin: "1", stdout: "1", stderr: "1", detachKeys: DETACH_KEYS };
  const attach = async () =>
    (await api.upgrade(`/containers/${id}/attach`, query)).on("error", () => undefined);
  const first = await attach();
  const resize = () => void post("resize", { h: `${process.stdout.rows}`, w: `${process.stdout.columns}` });

  async function relay(stream: Duplex): Promise<number | undefined> {
    const exited = post<{ StatusCode: number }>("wait");
    const { stdin, stdout } = process;
    if (Config.Tty) {
      stdin.setRawMode(true);
      stdout.on("resize", resize);
      resize();
    }
    // To read a terminal from the background would suspend us.
    if (isatty(0) && !isInForeground()) stream.end();
    else stdin.pipe(stream);
    await show(stream, Config.Tty).catch(() => undefined);
    stdin.unpipe(stream).pause();
    stdout.off("resize", resize);
    if (Config.Tty) stdin.setRawMode(false);
    // Its streams may have broken off with nothing else wrong.
    const waited = new AbortController();
    const isCutOff = sleep(SETTLE_MS, waited.signal)
      .then(async () => !waited.signal.aborted && isAlive((await inspect()).State.Status))
      .catch(() => false);
    const end = await Promise.race([exited, isCutOff.then((cut) => (cut ? undefined : exited))]);
    waited.abort();
    return end?.StatusCode;
  }

  /** Podman's service can be started again under a container that goes on. */
  async function rejoin(): Promise<Duplex | undefined> {
    let status: string | undefined;
    const hasAnswered = async () => {
      status = await inspect().then(
        ({ State }) => State.Status,
        (error) => (error instanceof Refusal ? "dead" : undefined),
      );
      return status !== undefined;
    };
    // A brief one may be gone before it could be waited for.
    if ((await hasAnswered()) && !isAlive(`${status}`)) return undefined;
    say("The line to its container has broken. What it prints until that is mended is not shown.");
    await pollUntil(hasAnswered, { timeoutMs: REJOIN_MS });
    return status && isAlive(status) ? attach().catch(() => undefined) : undefined;
  }

  return {
    pid: process.pid,
    async go(goes) {
      if (!goes) return void first.destroy();
      process.stdin.on("error", () => undefined);
      // As with `| head`: the container has no pipe of its own to find closed.
      process.stdout.removeAllListeners("error").on("error", () => undefined);
      process.stdout.once("error", () => void post("kill", { signal: "SIGTERM" }));
      for (let stream: Duplex | undefined = first; stream; stream = await rejoin()) {
        const exitCode = await relay(stream);
        if (exitCode !== undefined) return exitCode;
      }
      return undefined;
    },
    signal: (signal) => void post("kill", { signal }),
  };
}

async function show(stream: Duplex, isTty: boolean): Promise<void> {
  const write = (to: NodeJS.WriteStream, data: Buffer) => new Promise((done) => to.write(data, done));
  if (isTty) for await (const data of stream) await write(process.stdout, data);
  else
    for await (const frames of framesOf(stream))
      for (const { isStderr, data } of frames) await write(isStderr ? process.stderr : process.stdout, data);
}
