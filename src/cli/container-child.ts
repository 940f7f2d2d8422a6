/** Joins this terminal to a container. It goes straight to the runtime, so a restart of the daemon cuts nothing. */
import { once } from "node:events";
import type { Duplex } from "node:stream";
import { isatty } from "node:tty";
import { EngineApi, framesOf } from "../drivers/container/api.js";
import { isInForeground } from "../system/proc.js";
import type { Child } from "./child.js";

/** The runtime's own, Ctrl-P Ctrl-Q, would hold back the Ctrl-P of a shell. */
const DETACH_KEYS = "ctrl-@,ctrl-^,ctrl-_";

export async function containerChild({ socket, id }: { socket: string; id: string }): Promise<Child> {
  const api = new EngineApi(socket);
  const post = <T>(action: string, query: Record<string, string> = {}) =>
    api.ask<T>("POST", `/containers/${id}/${action}`, { query }).catch(() => undefined);
  const { Config } = await api.ask<{ Config: { Tty: boolean } }>("GET", `/containers/${id}/json`);
  const query = { stream: "1", stdin: "1", stdout: "1", stderr: "1", detachKeys: DETACH_KEYS };
  const stream = await api.upgrade(`/containers/${id}/attach`, query);
  stream.on("error", () => undefined);
  const resize = () => void post("resize", { h: `${process.stdout.rows}`, w: `${process.stdout.columns}` });
  return {
    pid: process.pid,
    async go(goes) {
      if (!goes) return void stream.destroy();
      const exited = post<{ StatusCode: number }>("wait");
      const { stdin, stdout } = process;
      if (Config.Tty) {
        stdin.setRawMode(true);
        stdout.on("resize", resize);
        resize();
      }
      // To read a terminal from the background would suspend us.
      if (isatty(0) && !isInForeground()) stream.end();
      else stdin.on("error", () => undefined).pipe(stream);
      await show(stream, Config.Tty).catch(() => undefined);
      stdin.unpipe(stream).pause();
      stdout.off("resize", resize);
      if (Config.Tty) stdin.setRawMode(false);
      return (await exited)?.StatusCode;
    },
    signal: (signal) => void post("kill", { signal }),
  };
}

async function show(stream: Duplex, isTty: boolean): Promise<void> {
  const write = async (to: NodeJS.WriteStream, data: Buffer) => to.write(data) || (await once(to, "drain"));
  if (isTty) for await (const data of stream) await write(process.stdout, data);
  else
    for await (const frames of framesOf(stream))
      for (const { isStderr, data } of frames) await write(isStderr ? process.stderr : process.stdout, data);
}
