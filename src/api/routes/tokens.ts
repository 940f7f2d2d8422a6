/** Routes for tokens, and for the one-time links that give the dashboard one. */
import { randomBytes } from "node:crypto";
import type { Socket } from "node:net";
import { fail } from "../../common/problem.js";
import type { Daemon } from "../../daemon/daemon.js";
import { tcpPeerUidOf } from "../../system/tcp-peer.js";
import { DAY_MS, iso, nowMs } from "../../system/time.js";
import { type Actor, covers, mayManage, requireScope } from "../../users/actor.js";
import { hashOf, type Token } from "../../users/tokens.js";
import * as answers from "../answers.js";

import * as requests from "../requests.js";
import type { AddRoute, ApiContext } from "../route.js";

const LINK_MS = 10 * 60_000;
const LOGIN_MS = 7 * DAY_MS;
/** Each user's bounds. Past one, the oldest link or login is dropped. */
const MAX_LINKS = 20;
const MAX_LOGINS = 20;

const tokenJson = (token: Token): answers.TokenJson => ({
  id: `${token.id}`,
  name: token.name,
  user: token.owner,
  scope: token.scope,
  created_at: iso(token.createdAt),
  expires_at: iso(token.expiresAt),
  last_used_at: iso(token.usedAt),
});

/** A token never outlasts the token that made it, and is revoked with it. */
function lifetimeOf({ token }: Actor, forMs: number): Pick<Token, "expiresAt" | "parent"> {
  const at = Math.min(Date.now() + Math.round(forMs), token?.expiresAt ?? Infinity);
  return { expiresAt: at < 8e14 ? at : null, parent: token?.id ?? null };
}

export class LoginLinks {
  private links: { hash: string; actor: Actor; untilMs: number }[] = [];

  constructor(private readonly daemon: Daemon) {}

  issue(actor: Actor): string {
    const code = randomBytes(24).toString("base64url");
    const live = this.links.filter(({ untilMs }) => untilMs > nowMs());
    const surplus = live.filter((link) => link.actor.account.uid === actor.account.uid).at(-MAX_LINKS);
    this.links = live.filter((link) => link !== surplus);
    this.links.push({ hash: hashOf(code), actor, untilMs: nowMs() + LINK_MS });
    return code;
  }

  /** Gives a token for a code, once. */
  redeem(code: string, socket: Socket): { token: string } {
    const link = this.links.find(({ hash, untilMs }) => hash === hashOf(code) && untilMs > nowMs());
    const { users, journal } = this.daemon.parts;
    if (!link)
      fail("unauthorized", "That link has been used, or is too old.", "Get another with `hotdesk ui`.");
    this.links = this.links.filter((other) => other !== link);
    const { account, scope } = link.actor;
    const logins = users.tokens.all.filter(({ uid, boundTo }) => uid === account.uid && boundTo !== null);
    const surplus = logins.at(-MAX_LOGINS);
    users.tokens.revoke((token) => token === surplus);
    const boundTo = tcpPeerUidOf(socket) === account.uid ? "user" : "listener";
    const terms = { name: "dashboard", owner: account.name, uid: account.uid, scope, boundTo } as const;
    const { token, secret } = users.tokens.create({ ...terms, ...lifetimeOf(link.actor, LOGIN_MS) });
    journal.record(account.name, `opened the dashboard, with token ${token.id}`);
    return { token: secret };
  }
}

export function tokenRoutes(route: AddRoute, { daemon, control }: ApiContext, links: LoginLinks): void {
  const { users } = daemon.parts;
  const visibleTo = (actor: Actor) => users.tokens.all.filter((token) => mayManage(actor, token));

  route("GET", "/me", {
    summary: "Returns the caller's user name and scope",
    answer: answers.me,
    handle: ({ actor: { account, scope, token } }) => ({
      user: account.name,
      scope,
      token: token && `${token.id}`,
      system_wide: users.isSystem,
    }),
  });
  route("GET", "/tokens", {
    summary: "Lists the caller's tokens. An admin gets every user's tokens",
    answer: answers.tokens,
    handle: ({ actor }) => ({ tokens: visibleTo(actor).map(tokenJson) }),
  });
  route("POST", "/tokens", {
    summary: "Creates a token. The token is shown only in this response",
    input: requests.token,
    answer: answers.newToken,
    async handle({ input: { scope, name = scope, user, for: forMs = Infinity }, actor, audit }) {
      requireScope(actor, scope, "make a token of that scope");
      const isOwn = user === undefined || user === actor.account.name;
      if (!isOwn) requireScope(actor, "admin", "make a token for someone else");
      const account = isOwn ? actor.account : await users.named(user);
      if (!isOwn && covers(scope, "submit") && actor.account.uid !== 0)
        fail(
          "forbidden",
          `Only root may make a token that runs commands as ${account.name}.`,
          "Ask that user to create the token.",
        );
      const terms = { name, owner: account.name, uid: account.uid, scope, boundTo: null };
      const { token, secret } = users.tokens.create({ ...terms, ...lifetimeOf(actor, forMs) });
      audit(`made token ${token.id} for ${account.name}, with the scope ${scope}`);
      return { ...tokenJson(token), token: secret };
    },
  });
  route("DELETE", "/tokens/{id}", {
    summary: "Revokes a token, and the tokens that were created with it. Any token may revoke itself",
    needs: "read",
    answer: answers.token,
    handle({ id, actor, audit }) {
      const token = visibleTo(actor).find((one) => `${one.id}` === id);
      if (!token)
        fail(
          "not_found",
          `You have no token with the ID ${id.slice(0, 20)}.`,
          "See their IDs with `hotdesk token list`.",
        );
      if (token.id !== actor.token?.id) requireScope(actor, "submit", "revoke another token");
      users.tokens.revoke((one) => one === token);
      audit(`revoked token ${token.id} of ${token.owner}`);
      return tokenJson(token);
    },
  });
  route("POST", "/ui", {
    summary:
      "Creates a single-use link that opens the dashboard as the caller. The link expires after 10 minutes",
    answer: answers.link,
    handle({ actor }) {
      const { url } = control;
      if (!url)
        fail(
          "not_found",
          "This daemon has no control address, and so no dashboard.",
          "Start it with `hotdesk serve`, and remove any `control: off` from its config.",
        );
      return { url: `${url}/ui/#code=${links.issue(actor)}` };
    },
  });
}
