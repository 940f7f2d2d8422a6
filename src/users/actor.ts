/** Who asks, and what they may do. */
import { fail } from "../core/problem.js";
import type { Account } from "./account.js";

/** Each includes those before it. */
export const SCOPES = ["infer", "read", "submit", "admin"] as const;
export type Scope = (typeof SCOPES)[number];

export interface Actor {
  account: Account;
  scope: Scope;
  /** `null` on the control socket. */
  token: { id: number; expiresAt: number | null } | null;
}

export const covers = (held: Scope, needed: Scope): boolean => SCOPES.indexOf(held) >= SCOPES.indexOf(needed);

export const isAdmin = ({ scope }: Actor): boolean => scope === "admin";

export const mayManage = (actor: Actor, { owner }: { owner: string }): boolean =>
  isAdmin(actor) || actor.account.name === owner;

export const describeActor = ({ account, token }: Actor): string =>
  token ? `${account.name} (token ${token.id})` : account.name;

/** `deed` completes "Only an admin may …". */
export function requireScope(actor: Actor, needed: Scope, deed: string): void {
  if (covers(actor.scope, needed)) return;
  if (actor.token)
    fail(
      "forbidden",
      `It takes the scope ${needed} to ${deed}, and this token has ${actor.scope}.`,
      needed === "admin" ? "Ask an admin." : `Make one with \`hotdesk token create --scope ${needed}\`.`,
    );
  fail(
    "forbidden",
    `Only an admin may ${deed}.`,
    "Ask one. They are root, and `users.admins` in the config.",
  );
}

export function requireOwner(
  actor: Actor,
  of: { id: number | string; name: string; owner: string },
  deed: string,
): void {
  if (mayManage(actor, of)) return;
  fail(
    "forbidden",
    `${of.name} (${of.id}) belongs to ${of.owner}, and only its owner or an admin may ${deed}.`,
    "Ask one of them.",
  );
}
