/** The Engine API calls that join a terminal to a container, as a client makes them and as a relay passes them on. */
import type { Duplex } from "node:stream";
import { RuntimeRefusal } from "../runtime.js";
import { EngineApi, type Frame, framesOf } from "./api.js";
import { type Inspection, isAlive } from "./state.js";

/** The default keys, Ctrl-P Ctrl-Q, would hold back a shell's Ctrl-P. */
const DETACH_KEYS = "ctrl-@,ctrl-^,ctrl-_";
const CALL = /^\/containers\/([\da-f]{64})\/(json|attach|wait|kill|resize)$/;

export class Attachment {
  private constructor(
    private readonly api: EngineApi,
    private readonly path: string,
    readonly isTty: boolean,
  ) {}

  static async to({ socket, id }: { socket: string; id: string }): Promise<Attachment> {
    const [api, path] = [new EngineApi(socket), `/containers/${id}`];
    return new Attachment(api, path, (await api.ask<Inspection>("GET", `${path}/json`)).Config.Tty);
  }

  /** Undefined while the runtime does not answer. */
  isAlive(): Promise<boolean | undefined> {
    return this.api.ask<Inspection>("GET", `${this.path}/json`).then(
      ({ State }) => isAlive(State.Status),
      (error) => (error instanceof RuntimeRefusal ? false : undefined),
    );
  }

  /** Writes to the stream are the container's input. Read it with `outputOf`. */
  async open(): Promise<Duplex> {
    const query = { stream: "1", stdin: "1", stdout: "1", stderr: "1", detachKeys: DETACH_KEYS };
    return (await this.api.upgrade(`${this.path}/attach`, query)).on("error", () => undefined);
  }

  async *outputOf(stream: Duplex): AsyncGenerator<Frame> {
    if (this.isTty) for await (const data of stream) yield { isStderr: false, data };
    else for await (const frames of framesOf(stream)) yield* frames;
  }

  /** Undefined if the connection broke first. */
  async exitCode(): Promise<number | undefined> {
    return (await this.post<{ StatusCode: number }>("wait"))?.StatusCode;
  }

  resize({ rows, columns }: { rows: number; columns: number }): void {
    void this.post("resize", { h: `${rows}`, w: `${columns}` });
  }

  signal(signal: NodeJS.Signals): void {
    void this.post("kill", { signal });
  }

  private post<T>(action: string, query: Record<string, string> = {}): Promise<T | undefined> {
    return this.api.ask<T>("POST", `${this.path}/${action}`, { query }).catch(() => undefined);
  }
}

export const isAttachmentCall = (url: string): boolean => url.startsWith("/containers/");

/** Prepares a client's call for the runtime. A call that `Attachment` does not make has no `id`. */
export function relayedCall(url: string) {
  const { pathname: path, searchParams } = new URL(url, "http://relay");
  const [, id, action] = path.match(CALL) ?? [];
  const query = Object.fromEntries(searchParams);
  return {
    id,
    async ask(socket: string, signal: AbortSignal): Promise<unknown> {
      const api = new EngineApi(socket);
      if (action !== "json") return api.ask("POST", path, { query, signal });
      // The full answer would reveal the container's environment, and root's paths.
      const { Config, State } = await api.ask<Inspection>("GET", path, { query, signal });
      return { Config: { Tty: Config.Tty }, State };
    },
    async open(socket: string): Promise<Duplex> {
      if (action !== "attach") throw new RuntimeRefusal("only attach has streams", 400);
      return new EngineApi(socket).upgrade(path, query);
    },
  };
}
