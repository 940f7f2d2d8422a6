/** Who asks, and what they may do. */
import { fail } from "../common/problem.js";
import { type Account, requireUnlocked } from "./account.js";

/** Each scope includes those before it. */
export const SCOPES = ["infer", "read", "submit", "admin"] as const;
export type AccessScope = (typeof SCOPES)[number];

export interface Actor {
  account: Account;
  scope: AccessScope;
  /** `null` on the control socket. */
  token: { id: number; expiresAt: number | null } | null;
}

export const covers = (held: AccessScope, needed: AccessScope): boolean =>
  SCOPES.indexOf(held) >= SCOPES.indexOf(needed);

export const isAdmin = ({ scope }: Actor): boolean => scope === "admin";

/** Work of a personal daemon has no uid. */
export interface Owned {
  owner: string;
  uid?: number | null | undefined;
}

/** A name may be given to someone else, and so may a uid, so both have to match. */
export const owns = ({ name, uid }: Pick<Account, "name" | "uid">, owned: Owned): boolean =>
  owned.owner === name && (owned.uid ?? uid) === uid;

export const mayManage = (actor: Actor, owned: Owned): boolean =>
  isAdmin(actor) || owns(actor.account, owned);

/** Names the owner in a refusal to someone else, who may have the same name. */
export const describeOwner = ({ account }: Actor, { owner }: Pick<Owned, "owner">): string =>
  owner === account.name ? `an earlier account named ${owner}` : owner;

export const describeActor = ({ account, token }: Actor): string =>
  token ? `${account.name} (token ${token.id})` : account.name;

/** `action` completes "Only an admin may …". */
export function requireScope(actor: Actor, needed: AccessScope, action: string): void {
  if (covers(actor.scope, needed)) return;
  requireUnlocked(actor.account);
  if (actor.token)
    fail(
      "forbidden",
      `A token needs the scope ${needed} to ${action}, and this token has ${actor.scope}.`,
      needed === "admin" ? "Ask an admin." : `Make one with \`hotdesk token create --scope ${needed}\`.`,
    );
  fail(
    "forbidden",
    `Only an admin may ${action}.`,
    "Ask an admin: root, or someone listed under `users.admins` in the config.",
  );
}

export function requireOwner(
  actor: Actor,
  of: Owned & { id: number | string; name: string },
  action: string,
): void {
  if (mayManage(actor, of)) return;
  fail(
    "forbidden",
    `${of.name} (${of.id}) belongs to ${describeOwner(actor, of)}, and only its owner or an admin may ${action}.`,
    "Ask the owner or an admin.",
  );
}
