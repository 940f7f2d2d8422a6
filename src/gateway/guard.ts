/** Who may use the gateway: holders of a key, or, with no keys, local programs but not web pages. */
import { createHash } from "node:crypto";
import type { IncomingMessage } from "node:http";
import { isIP } from "node:net";
import { hostname } from "node:os";
import type { GatewayOptions } from "../config/options.js";
import { fail } from "../core/problem.js";
import { hostIn, isLoopback } from "../system/ports.js";
import type { Actor } from "../users/actor.js";
import { isToken } from "../users/tokens.js";
import type { Users } from "../users/users.js";

/** Keys are compared as digests, so that the time it takes says nothing about them. */
const digest = (key: string): string => createHash("sha256").update(key).digest("base64");

function credentialsOf({ headers }: IncomingMessage): string[] {
  const [, scheme = "", credentials = ""] = headers.authorization?.match(/^(Bearer|Basic)\s+(\S+)$/i) ?? [];
  const password = () =>
    Buffer.from(credentials, "base64")
      .toString()
      .replace(/^[^:]*:/, "");
  return [/basic/i.test(scheme) ? password() : credentials, headers["x-api-key"]].filter(
    (key): key is string => typeof key === "string" && key !== "",
  );
}

const refuse = (given: string[]): never =>
  fail(
    "unauthorized",
    given.length > 0 ? "That API key is not one of this gateway's." : "This gateway needs an API key.",
    "Send one of its `apiKeys`, or a token from `hotdesk token create`, as `Authorization: Bearer KEY` or `x-api-key: KEY`.",
  );

export class Guard {
  private readonly keys: Set<string>;
  private readonly hosts: Set<string>;
  /** By connection: the Host that it was last let in with. */
  private readonly passed = new WeakMap<object, string>();

  constructor(
    private readonly options: GatewayOptions,
    private readonly users: Users,
  ) {
    this.keys = new Set(options.apiKeys === "off" ? [] : options.apiKeys.map(digest));
    this.hosts = new Set(["localhost", hostname().toLowerCase(), ...options.allowedHosts]);
  }

  get hasKeys(): boolean {
    return this.keys.size > 0 || this.options.requireToken;
  }

  /** With keys, any page may ask: it gets nowhere without one. */
  allowsOrigin(origin: string): boolean {
    const { allowedOrigins } = this.options;
    return this.hasKeys || allowedOrigins.includes("*") || allowedOrigins.includes(origin.toLowerCase());
  }

  /** Whoever has a token is known by it. A promise is made only for them. */
  check(request: IncomingMessage): Promise<Actor> | undefined {
    const { headers } = request;
    const given =
      headers.authorization === undefined && headers["x-api-key"] === undefined ? [] : credentialsOf(request);
    const hasKey = this.keys.size > 0 && given.some((key) => this.keys.has(digest(key)));
    const token = hasKey ? undefined : given.find(isToken);
    if (!this.hasKeys) this.checkLocal(request);
    if (token !== undefined) return this.users.ofToken(token).then((actor) => actor ?? refuse(given));
    return hasKey || !this.hasKeys ? undefined : refuse(given);
  }

  /** On a system-wide daemon, a key is good for inference and no more. */
  requireAdmin(actor: Actor | undefined, deed: string): void {
    if (this.isAdmin(actor)) return;
    fail(
      "forbidden",
      `On a system-wide daemon, only an admin may ${deed}.`,
      "Send an admin's token as the key. `hotdesk token create --scope admin` makes one.",
    );
  }

  isAdmin(actor: Actor | undefined): boolean {
    return !this.users.isSystem || actor?.scope === "admin";
  }

  private checkLocal({ headers, socket }: IncomingMessage): void {
    const isPlain = headers.origin === undefined && headers["sec-fetch-site"] === undefined;
    if (isPlain && this.passed.get(socket) === (headers.host ?? "")) return;
    // A connection can outlive the config that let it in.
    if (this.options.apiKeys !== "off" && !isLoopback(socket.localAddress ?? "")) {
      fail("forbidden", "This gateway now serves only its own machine.", "Set `apiKeys` in its config.");
    }
    // A page can point a name of its own at this machine (DNS rebinding), but not an address.
    const host = (headers.host ?? "localhost").toLowerCase();
    const name = hostIn(host);
    if (!this.hosts.has(name) && !isIP(name) && !this.hosts.has("*")) {
      fail(
        "forbidden",
        `Requests for the host "${name}" are refused.`,
        "Add it to `gateway.allowedHosts`, or set `apiKeys`.",
      );
    }
    const { origin } = headers;
    // Images and scripts are fetched with no Origin. Following a link is the user's own doing.
    const isEmbedded =
      /-site$/.test(`${headers["sec-fetch-site"]}`) && headers["sec-fetch-dest"] !== "document";
    const isForeign =
      origin === undefined ? isEmbedded : origin.toLowerCase().replace(/^https?:\/\//, "") !== host;
    if (isForeign && !this.allowsOrigin(origin ?? "")) {
      const message = `Requests from the web page ${origin ?? "of another site"} are refused.`;
      fail("forbidden", message, "Add its origin to `gateway.allowedOrigins`, or set `apiKeys`.");
    }
    this.passed.set(socket, headers.host ?? "");
  }
}
