/** Asks a Jupyter server whether anyone has worked in it: run a cell, or saved a file. An open tab does neither. */

import { Agent, buildConnector, WebSocket } from "undici";
import type { Notebook } from "./jupyter.js";

const POLL_TIMEOUT_MS = 5000;
/** The limit on an answer or an event, as the server is a user's own program. */
const MAX_BYTES = 4 * 2 ** 20;
/** A tab that is merely open sends only `get`. */
const EDITS = new Set(["save", "create", "upload", "rename", "copy", "delete"]);
/** Before 2.15, Jupyter Server takes any output of a kernel for activity, a warning of ours included. */
const countsWarnings = (version: string) => version.localeCompare("2.15", "en", { numeric: true }) < 0;

export class JupyterActivity {
  /** Undefined until the server has answered. */
  takesOutputForActivity: boolean | undefined;
  private latestCell = "";
  private events: WebSocket | undefined;
  private hasEdits = false;
  /** The paths of open notebooks that a warning has changed, and whose tabs will save them unasked. */
  private autosaves = new Set<string>();
  private isClosed = false;
  private readonly agent: Agent;

  /** The token is sent only while `isOwnPort` holds: before the server is up, any user could listen there. */
  constructor(
    private readonly notebook: Notebook,
    isOwnPort: () => boolean,
  ) {
    const connector = buildConnector({ timeout: POLL_TIMEOUT_MS });
    const connect: buildConnector.connector = (options, done) => {
      const refuse = () => done(new Error("Its port is not the session's own."), null);
      if (!isOwnPort()) return refuse();
      connector(options, (error, socket) => {
        if (error) return done(error, null);
        // Checked again, as the port may have changed hands while the connection was being made.
        if (isOwnPort()) return done(null, socket);
        socket.destroy();
        refuse();
      });
    };
    this.agent = new Agent({ connect, maxResponseSize: MAX_BYTES, webSocket: { maxPayloadSize: MAX_BYTES } });
  }

  /** Whether there has been work since the last call. Undefined if the server does not say. */
  async poll(): Promise<boolean | undefined> {
    try {
      const kernels = await this.get<{ execution_state: string; last_activity: string }[]>("/kernels");
      const times = kernels.map((kernel) => kernel.last_activity);
      const latest = times.sort().at(-1) ?? "";
      this.takesOutputForActivity ??= countsWarnings((await this.get<{ version: string }>("")).version);
      this.followEdits();
      const hasWorked =
        this.hasEdits ||
        latest > this.latestCell ||
        kernels.some((kernel) => kernel.execution_state === "busy");
      this.hasEdits = false;
      if (latest > this.latestCell) this.latestCell = latest;
      return hasWorked;
    } catch {
      return undefined;
    }
  }

  expectAutosaves(): void {
    this.get<{ path: string; kernel: { connections: number } }[]>("/sessions")
      .then((sessions) => {
        const open = sessions.filter(({ kernel }) => kernel.connections > 0);
        this.autosaves = new Set(open.map(({ path }) => path));
      })
      .catch(() => undefined);
  }

  close(): void {
    this.isClosed = true;
    this.events?.close();
    this.agent.destroy().catch(() => undefined);
  }

  private async get<T>(path: string): Promise<T> {
    const { origin, token } = this.notebook;
    // Without the parameter, Jupyter's own culling would take this very question for activity. Unlike `fetch`, `request`
    // follows no redirect.
    const { body } = await this.agent.request({
      origin,
      method: "GET",
      path: `/api${path}?no_track_activity=1`,
      headers: { authorization: `token ${token}` },
      signal: AbortSignal.timeout(POLL_TIMEOUT_MS),
    });
    return (await body.json()) as T;
  }

  /** Jupyter Server 2 announces every change to a file. A socket that has closed is opened again at the next poll. */
  private followEdits(): void {
    if (this.events || this.isClosed) return;
    const { origin, token } = this.notebook;
    const options = { headers: { authorization: `token ${token}` }, dispatcher: this.agent };
    this.events = new WebSocket(`${origin.replace("http", "ws")}/api/events/subscribe`, options);
    this.events.onmessage = ({ data }) => this.noteEvent(`${data}`);
    this.events.onclose = () => {
      this.events = undefined;
    };
  }

  private noteEvent(text: string): void {
    try {
      const { schema_id, action, path } = JSON.parse(text);
      if (!`${schema_id}`.includes("/contents_service/") || !EDITS.has(action)) return;
      if (!(action === "save" && this.autosaves.delete(path))) this.hasEdits = true;
    } catch {
      // The message is no Jupyter event.
    }
  }
}
