/** Authenticates the gateway's callers, and refuses what a browser sends for another site's page. */
import { createHash } from "node:crypto";
import type { IncomingHttpHeaders, IncomingMessage } from "node:http";
import { isIP } from "node:net";
import { hostname } from "node:os";
import { fail } from "../../common/problem.js";
import type { GatewayOptions } from "../../config/options.js";
import type { Parts } from "../../daemon/parts.js";
import { hostIn, isLoopback } from "../../system/ports.js";
import { tcpPeerUidOf } from "../../system/tcp-peer.js";
import type { Actor } from "../../users/actor.js";
import { isToken } from "../../users/tokens.js";
import type { Users } from "../../users/users.js";
import type { AnyReply, GatewayCaller, Reply } from "../reply.js";
import { isLocalApp, isLocalOrigin } from "./local-apps.js";
import { isFromOtherSite, isNavigation, mayBeLinkedFromOtherSite } from "./other-sites.js";

/** Keys are compared as digests, so that timing says nothing about them. */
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

/** Once a user has typed a Basic password, the browser sends it with any page's requests. */
const isBasic = ({ headers: { authorization = "" } }: IncomingMessage): boolean =>
  /^Basic\s/i.test(authorization);

const refuse = (given: string[]): never =>
  fail(
    "unauthorized",
    given.length > 0 ? "That API key is not one of this gateway's." : "This gateway needs an API key.",
    "Send one of its `apiKeys`, or a token from `hotdesk token create`, as `Authorization: Bearer KEY` or `x-api-key: KEY`, or in a browser as the password.",
  );

const MAX_LOGGED_ORIGINS = 20;
const ANONYMOUS: GatewayCaller = { knownBy: "nothing" };

export class Guard {
  private readonly users: Users;
  private readonly journal: Parts["journal"];
  private readonly refusedOrigins = new Set<string>();
  private readonly keys: Set<string>;
  private readonly hosts: Set<string>;
  /** The last Host header that was accepted on each connection. */
  private readonly acceptedHosts = new WeakMap<object, string>();

  constructor(
    private readonly options: GatewayOptions,
    { users, journal }: Pick<Parts, "users" | "journal">,
  ) {
    this.users = users;
    this.journal = journal;
    this.keys = new Set(options.apiKeys === "off" ? [] : options.apiKeys.map(digest));
    this.hosts = new Set(["localhost", hostname().toLowerCase(), ...options.allowedHosts]);
  }

  get hasKeys(): boolean {
    return this.keys.size > 0 || this.options.requireToken;
  }

  /** With API keys any origin is allowed, as a page can do nothing without a key. */
  allowsOrigin(origin: string): boolean {
    return this.hasKeys || this.isListed(origin) || isLocalOrigin(origin);
  }

  /** A promise is made only for a token. */
  identify(request: IncomingMessage): GatewayCaller | Promise<GatewayCaller> {
    const { headers, socket } = request;
    const given =
      headers.authorization === undefined && headers["x-api-key"] === undefined ? [] : credentialsOf(request);
    const hasKey = this.keys.size > 0 && given.some((key) => this.keys.has(digest(key)));
    const token = hasKey ? undefined : given.find(isToken);
    if (!this.hasKeys) this.checkLocal(request);
    else if (isBasic(request)) this.refuseOtherSites(request);
    if (token !== undefined)
      return this.users
        .ofToken(token, socket)
        .then((actor) => (actor ? { knownBy: "token", actor } : refuse(given)));
    if (hasKey) return { knownBy: "key" };
    return this.hasKeys ? refuse(given) : ANONYMOUS;
  }

  /** The admin who made the request. On a personal daemon, an API key or the owner's connection counts, but not from a local app that is not listed. */
  adminOf({ caller, request }: AnyReply): Actor | undefined {
    const { isSystem, self } = this.users;
    if (!caller) return undefined;
    if (caller.actor) return caller.actor.scope === "admin" ? caller.actor : undefined;
    const isOwner =
      !isSystem &&
      (caller.knownBy === "key" ||
        (caller.knownBy === "nothing" &&
          !this.isUnlisted(request.headers) &&
          tcpPeerUidOf(request.socket) === self.uid));
    return isOwner ? { account: self, scope: "admin", token: null } : undefined;
  }

  /** `action` completes "Only an admin may …". Another site may link to a page, unless it `changesByGet`. */
  requireAdmin(reply: Reply, action: string, changesByGet = false): void {
    const { headers } = reply.request;
    const admin = this.adminOf(reply);
    const scope = reply.caller?.actor?.token && reply.caller.actor.scope;
    if (!admin)
      fail(
        isNavigation(headers) ? "unauthorized" : "forbidden",
        scope
          ? `A token needs the scope admin to ${action} through the gateway, and this token has ${scope}.`
          : `Only ${this.users.isSystem ? "an admin" : "the owner of this daemon"} may ${action}.`,
        this.isUnlisted(headers) && !this.users.isSystem
          ? "Add this app's origin to `gateway.allowedOrigins`, or send it an admin's token as the key."
          : "Send an admin's token as the key, or in a browser as the password. `hotdesk token create --scope admin` makes one.",
      );
    if (changesByGet || !isNavigation(headers)) this.refuseLinks(reply, action);
    this.users.cutIfRevoked(admin, reply.response);
  }

  private refuseLinks({ caller, request }: Reply, action: string): void {
    const isSentUnasked = caller?.knownBy === "nothing" || isBasic(request);
    if (isSentUnasked && mayBeLinkedFromOtherSite(request.headers) && !this.isListed("*"))
      fail(
        "forbidden",
        `A link on another site cannot ${action}.`,
        "Use `hotdesk`, or a client such as curl.",
      );
  }

  private isListed(origin: string): boolean {
    return this.options.allowedOrigins.some((pattern) => pattern.test(origin.toLowerCase()));
  }

  private isUnlisted(headers: IncomingHttpHeaders): boolean {
    return isFromOtherSite(headers) && !this.isListed(headers.origin ?? "");
  }

  private refuseOtherSites({ headers }: IncomingMessage): void {
    if (!this.isUnlisted(headers)) return;
    const message = `Requests from the web page ${headers.origin?.slice(0, 200) ?? "of another site"} are refused.`;
    const hint =
      "Add its origin to `gateway.allowedOrigins`, or have it send one of the `apiKeys` as a Bearer token.";
    // A browser keeps the answer from the page, so only the log can tell its user.
    if (this.refusedOrigins.size < MAX_LOGGED_ORIGINS && !this.refusedOrigins.has(message)) {
      this.refusedOrigins.add(message);
      this.journal.warn(`${message} ${hint}`);
    }
    fail("forbidden", message, hint);
  }

  private checkLocal(request: IncomingMessage): void {
    const { headers, socket } = request;
    const isPlain = headers.origin === undefined && headers["sec-fetch-site"] === undefined;
    if (isPlain && this.acceptedHosts.get(socket) === (headers.host ?? "")) return;
    // A connection can outlive the config that let it in.
    if (this.options.apiKeys !== "off" && !isLoopback(socket.localAddress ?? "")) {
      fail("forbidden", "This gateway now serves only its own machine.", "Set `apiKeys` in its config.");
    }
    // A page can point a name of its own at this machine (DNS rebinding), but not an address.
    const name = hostIn(headers.host ?? "localhost");
    if (!this.hosts.has(name) && !isIP(name) && !this.hosts.has("*")) {
      fail(
        "forbidden",
        `Requests for the host "${name.slice(0, 200)}" are refused.`,
        "Add it to `gateway.allowedHosts`, or set `apiKeys`.",
      );
    }
    if (!isLocalApp(headers)) this.refuseOtherSites(request);
    this.acceptedHosts.set(socket, headers.host ?? "");
  }
}
