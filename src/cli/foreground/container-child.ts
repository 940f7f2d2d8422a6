/**
 * Joins this terminal to a container. Where `socket` is the runtime's own, a restart of the daemon cuts nothing.
 * A system-wide daemon passes the streams on itself, and they are joined again once it is back.
 */
import type { Duplex } from "node:stream";
import { isatty } from "node:tty";
import { Attachment, type ContainerStreams, outputOf } from "../../drivers/container/attachment.js";
import { isInForeground } from "../../system/proc.js";
import { pollUntil, sleep } from "../../system/time.js";
import { say } from "../output/print.js";
import type { ForegroundChild } from "./child.js";

/** How long a runtime may take to report a container's exit, after its streams end. */
const SETTLE_MS = 3000;
const REJOIN_MS = 30_000;

export async function containerChild(where: { socket: string; id: string }): Promise<ForegroundChild> {
  const container = await Attachment.to(where);
  const first = await container.open();
  return {
    pid: process.pid,
    async release(goes) {
      if (!goes) return void first.destroy();
      process.stdin.on("error", () => undefined);
      // With `| head`, the container cannot see that our stdout has closed.
      process.stdout.removeAllListeners("error").on("error", () => undefined);
      process.stdout.once("error", () => container.signal("SIGTERM"));
      for (let stream: Duplex | undefined = first; stream; stream = await rejoin(container)) {
        const exitCode = await relay(container, stream);
        if (exitCode !== undefined) return exitCode;
      }
      return undefined;
    },
    signal: (signal) => container.signal(signal),
  };
}

/** Resolves once the container's output ends. */
export async function joinTerminal(container: ContainerStreams, stream: Duplex): Promise<void> {
  const { stdin, stdout } = process;
  const resize = () => container.resize(stdout);
  if (container.isTty) {
    stdin.setRawMode(true);
    stdout.on("resize", resize);
    resize();
  }
  // To read a terminal from the background would suspend us.
  if (isatty(0) && !isInForeground()) stream.end();
  else stdin.pipe(stream);
  await show(container, stream).catch(() => undefined);
  stdin.unpipe(stream).pause();
  stdout.off("resize", resize);
  if (container.isTty) stdin.setRawMode(false);
}

async function relay(container: Attachment, stream: Duplex): Promise<number | undefined> {
  const exited = container.exitCode();
  await joinTerminal(container, stream);
  // The streams may have broken off while the container runs on.
  const waited = new AbortController();
  const isCutOff = sleep(SETTLE_MS, waited.signal).then(() => !waited.signal.aborted && container.isAlive());
  const exitCode = await Promise.race([exited, isCutOff.then((cut) => (cut ? undefined : exited))]);
  waited.abort();
  return exitCode;
}

/** Podman's service can restart while a container runs on. */
async function rejoin(container: Attachment): Promise<Duplex | undefined> {
  let isAlive = await container.isAlive();
  // A short-lived container may be gone before it could be waited for.
  if (isAlive === false) return undefined;
  say("The connection to its container was lost. Output is not shown until it is restored.");
  const hasAnswered = async () => {
    isAlive = await container.isAlive();
    return isAlive !== undefined;
  };
  await pollUntil(hasAnswered, { timeoutMs: REJOIN_MS });
  return isAlive ? container.open().catch(() => undefined) : undefined;
}

async function show(container: ContainerStreams, stream: Duplex): Promise<void> {
  for await (const { isStderr, data } of outputOf(container, stream))
    await new Promise((done) => (isStderr ? process.stderr : process.stdout).write(data, done));
}
