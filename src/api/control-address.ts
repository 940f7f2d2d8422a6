/** The control API and the dashboard over TCP. No cookie is ever set, so no other page can borrow a login. */
import type { IncomingMessage, ServerResponse } from "node:http";
import { isIP } from "node:net";
import { hostname } from "node:os";
import type { ControlOptions } from "../config/options.js";
import { Listeners } from "../system/listeners.js";
import { type Address, hostIn } from "../system/ports.js";
import { UserLimits } from "../users/user-limits.js";
import type { Users } from "../users/users.js";
import { sendDashboardFile } from "./dashboard-files.js";

const DEFAULT: Address = { host: "127.0.0.1", port: 3376 };

type Handle = (request: IncomingMessage, response: ServerResponse) => void;

export class ControlAddress {
  /** The API's handler, once that is ready. */
  onRequest: Handle = (_, response) => response.writeHead(503).end();
  /** Shared with the control socket. */
  readonly limits: UserLimits;
  private readonly listeners: Listeners;
  private options: ControlOptions = { address: "off", url: null };

  constructor(private readonly users: Users) {
    this.limits = new UserLimits(users);
    this.listeners = new Listeners(this, "control", (socket) => this.limits.admit(socket));
  }

  get listening(): string | undefined {
    return this.listeners.urls[0];
  }

  /** The address to put in a link. */
  get url(): string | undefined {
    const own = this.listening?.replace(/\/\/(0\.0\.0\.0|\[::\]):/, `//${hostname()}:`);
    return own && (this.options.url ?? own);
  }

  async configure(options: ControlOptions): Promise<void> {
    const before = this.listening;
    try {
      await this.listen(options);
      this.options = options;
    } finally {
      if (this.listening !== before) this.endSignIns();
    }
  }

  /** Someone else may have had the port, or take it now, and a browser would send them its token. */
  private endSignIns(): void {
    try {
      this.users.tokens.revoke(({ boundTo }) => boundTo === "listener");
    } catch {
      // The disk is full. This daemon has forgotten the tokens all the same, and the next revokes them again.
    }
  }

  /** A second daemon on the machine is not kept from starting by a port that its config never named. */
  private async listen({ address }: ControlOptions): Promise<void> {
    if (address !== "default") await this.listeners.listenOn(address === "off" ? [] : [address]);
    else if (this.options.address !== "default")
      await this.listeners
        .listenOn([DEFAULT])
        .catch(() => this.listeners.listenOn([{ ...DEFAULT, port: 0 }]));
  }

  close(): void {
    this.listeners.close();
  }

  handle(request: IncomingMessage, response: ServerResponse): void {
    response.setHeader("x-content-type-options", "nosniff");
    response.setHeader("cache-control", "no-store");
    // The page has no data, and is what shows a refusal.
    if (sendDashboardFile(request, response)) return;
    const refusal = this.refusalOf(request);
    if (refusal) {
      const hint = "Behind a reverse proxy, set `controlUrl` in the config to the address that you use.";
      const error = { code: "forbidden", message: refusal, hint };
      response.writeHead(403, { "content-type": "application/json" }).end(JSON.stringify({ error }));
    } else this.onRequest(request, response);
  }

  private refusalOf({ headers: { host = "localhost", origin } }: IncomingMessage): string | undefined {
    const { url } = this.options;
    // A page can point a name of its own at this machine (DNS rebinding), but not an address.
    const name = hostIn(host);
    const names = ["localhost", hostname().toLowerCase(), url && new URL(url).hostname];
    if (!isIP(name) && !names.includes(name))
      return `Requests for the host "${name.slice(0, 200)}" are refused.`;
    const isOwn =
      origin === undefined || origin === url || origin.toLowerCase() === `http://${host.toLowerCase()}`;
    return isOwn ? undefined : `Requests from the web page ${origin.slice(0, 200)} are refused.`;
  }
}
