/** API tokens. Only their hashes are kept, here and on the disk. */
import { createHash, randomBytes } from "node:crypto";
import { fail } from "../core/problem.js";
import type { Queries } from "../store/database.js";
import type { Scope } from "./actor.js";

const TOKEN_PREFIX = "hd_";
const MAX_PER_USER = 100;
/** A use is written down at most this often. */
const USE_GRAIN_MS = 3_600_000;

export interface Token {
  id: number;
  name: string;
  owner: string;
  uid: number;
  scope: Scope;
  createdAt: number;
  expiresAt: number | null;
  usedAt: number | null;
}

/** 256 random bits cannot be guessed, so a quick hash will do. */
export const hashOf = (secret: string): string => createHash("sha256").update(secret).digest("hex");

export const isToken = (text: string): boolean => text.startsWith(TOKEN_PREFIX) && text.length === 46;

const isLive = ({ expiresAt }: Token): boolean => expiresAt === null || expiresAt > Date.now();

export class Tokens {
  private readonly byHash = new Map<string, Token>();

  constructor(private readonly queries: Queries) {
    const rows = queries.all<Token & { hash: string }>(
      `SELECT id, hash, name, owner, uid, scope, created_at AS createdAt, expires_at AS expiresAt, used_at AS usedAt
       FROM tokens ORDER BY id`,
    );
    for (const { hash, ...token } of rows) this.byHash.set(hash, token);
  }

  get all(): Token[] {
    return [...this.byHash.values()].filter(isLive);
  }

  create(terms: Omit<Token, "id" | "createdAt" | "usedAt">): { token: Token; secret: string } {
    const { name, owner, uid, scope, expiresAt } = terms;
    for (const expired of [...this.byHash.values()].filter((one) => !isLive(one))) this.revoke(expired.id);
    if (this.all.filter((one) => one.uid === uid).length >= MAX_PER_USER)
      fail(
        "queue_full",
        `${owner} has ${MAX_PER_USER} tokens already.`,
        "Revoke some, with `hotdesk token revoke`.",
      );
    const secret = TOKEN_PREFIX + randomBytes(32).toString("base64url");
    const createdAt = Date.now();
    const [row] = this.queries.all<{ id: number }>(
      "INSERT INTO tokens VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, NULL) RETURNING id",
      ...[hashOf(secret), name, owner, uid, scope, createdAt, expiresAt],
    );
    const token = { ...terms, id: row?.id ?? 0, createdAt, usedAt: null };
    this.byHash.set(hashOf(secret), token);
    return { token, secret };
  }

  /** It stops working at once, even if the disk then fails. */
  revoke(id: number): void {
    for (const [hash, token] of this.byHash) if (token.id === id) this.byHash.delete(hash);
    this.queries.run("DELETE FROM tokens WHERE id = ?", id);
  }

  use(secret: string): Token | undefined {
    const token = this.byHash.get(hashOf(secret));
    if (!token || !isLive(token)) return undefined;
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
