/** API tokens. Only their hashes are kept, here and on the disk. */
import { createHash, randomBytes } from "node:crypto";
import { fail } from "../common/problem.js";
import type { Queries } from "../store/database.js";
import type { AccessScope } from "./actor.js";

const TOKEN_PREFIX = "hd_";
const MAX_PER_USER = 100;
/** A use is written down at most this often. */
const USE_GRAIN_MS = 3_600_000;

export interface Token {
  id: number;
  name: string;
  owner: string;
  uid: number;
  scope: AccessScope;
  createdAt: number;
  expiresAt: number | null;
  usedAt: number | null;
  /** The token that this one was made with, and does not outlive. */
  parent: number | null;
  /**
   * Set for a browser's sign-in, which the browser hands to whoever has the dashboard's port. A `user` token works
   * only on its user's own local connections. A `listener` token is revoked when the daemon gives up that port.
   */
  boundTo: "user" | "listener" | null;
}

/** 256 random bits cannot be guessed, so a quick hash will do. */
export const hashOf = (secret: string): string => createHash("sha256").update(secret).digest("hex");

export const isToken = (text: string): boolean => text.startsWith(TOKEN_PREFIX) && text.length === 46;

const isLive = ({ expiresAt }: Token): boolean => expiresAt === null || expiresAt > Date.now();

const newSecret = (): string => TOKEN_PREFIX + randomBytes(32).toString("base64url");

export class Tokens {
  private readonly byHash = new Map<string, Token>();
  /** By hash, the keys of running jobs. They have negative IDs, are not listed, and are stored with their attempts. */
  private readonly lent = new Map<string, Token>();
  private lastLentId = 0;

  constructor(private readonly queries: Queries) {
    const rows = queries.all<Token & { hash: string }>(
      `SELECT id, hash, name, owner, uid, scope, created_at AS createdAt, expires_at AS expiresAt, used_at AS usedAt,
       parent, bound_to AS boundTo FROM tokens ORDER BY id`,
    );
    for (const { hash, ...token } of rows) this.byHash.set(hash, token);
  }

  get all(): Token[] {
    return [...this.byHash.values()].filter(isLive);
  }

  find(id: number): Token | undefined {
    return (id < 0 ? [...this.lent.values()] : this.all).find((token) => token.id === id);
  }

  /** Returns a key that may only infer, and works until `takeBack` is called with the same `name`. */
  lend(name: string, user: Pick<Token, "owner" | "uid">, secret = newSecret()): string {
    const times = { createdAt: Date.now(), expiresAt: null, usedAt: null };
    const id = --this.lastLentId;
    this.lent.set(hashOf(secret), {
      id,
      name,
      ...user,
      scope: "infer",
      ...times,
      parent: null,
      boundTo: null,
    });
    return secret;
  }

  takeBack(name: string): void {
    for (const [hash, token] of this.lent) if (token.name === name) this.lent.delete(hash);
  }

  create(terms: Omit<Token, "id" | "createdAt" | "usedAt">): { token: Token; secret: string } {
    const { name, owner, uid, scope, expiresAt, parent, boundTo } = terms;
    this.revoke((one) => !isLive(one));
    if (parent !== null && !this.find(parent))
      fail("unauthorized", "The token that made this request has been revoked.", "Sign in again.");
    if (this.all.filter((one) => one.uid === uid).length >= MAX_PER_USER)
      fail(
        "queue_full",
        `${owner} has ${MAX_PER_USER} tokens already.`,
        "Revoke some, with `hotdesk token revoke`.",
      );
    const secret = newSecret();
    const createdAt = Date.now();
    const values = [hashOf(secret), name, owner, uid, scope, createdAt, expiresAt, parent, boundTo];
    const sql = "INSERT INTO tokens VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, NULL, ?, ?) RETURNING id";
    const id = this.queries.value<number>(sql, ...values) ?? 0;
    const token = { ...terms, id, createdAt, usedAt: null };
    this.byHash.set(hashOf(secret), token);
    return { token, secret };
  }

  /** Revokes the picked tokens and their descendants, at once and even if the disk then fails. */
  revoke(picks: (token: Token) => boolean): void {
    const ids = new Set<number | null>();
    // In order of ID, so a parent comes before its children.
    for (const [hash, token] of this.byHash) {
      if (!picks(token) && !ids.has(token.parent)) continue;
      ids.add(token.id);
      this.byHash.delete(hash);
    }
    const sql = "DELETE FROM tokens WHERE id IN (SELECT value FROM json_each(?))";
    if (ids.size > 0) this.queries.run(sql, JSON.stringify([...ids]));
  }

  use(secret: string): Token | undefined {
    const hash = hashOf(secret);
    const token = this.byHash.get(hash);
    if (!token || !isLive(token)) return this.lent.get(hash);
    if (Date.now() - (token.usedAt ?? 0) < USE_GRAIN_MS) return token;
    token.usedAt = Date.now();
    try {
      this.queries.run("UPDATE tokens SET used_at = ? WHERE id = ?", token.usedAt, token.id);
    } catch {
      // A full disk locks no one out.
    }
    return token;
  }
}
