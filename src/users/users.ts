/** The users of one daemon: its owner alone, or on a system-wide one, all of the machine's. */
import type { ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { homedir } from "node:os";
import { fail } from "../common/problem.js";
import { tcpPeerUidOf } from "../system/tcp-peer.js";
import { nowMs } from "../system/time.js";
import { ownUser } from "../system/user.js";
import { type Account, findAccount, findGroup, LOCKS, loginEnvOf, USERADD } from "./account.js";
import { type AccessScope, type Actor, covers, type Owned, owns } from "./actor.js";
import { withFileRightsOf } from "./credentials.js";
import type { Token, Tokens } from "./tokens.js";

/** How long a change to an account or a group may go unnoticed. */
const REMEMBER_MS = 10_000;
const RECHECK_TOKEN_MS = 1000;

/** Each entry of a list is a user's name, or `@` and a group's. */
export interface UsersConfig {
  admins: string[];
  containers: string[];
  allowLocked: string[];
  maxRequests: number;
  service: string;
  /** Variables that the config reads keys and secrets from. None is passed on. */
  secrets: string[];
}

export class Users {
  /** The account that models and hooks run as. Unset on a personal daemon. */
  service: Account | undefined;
  readonly self: Account = { ...ownUser(), home: homedir(), shell: "/bin/sh" };
  config: UsersConfig = {
    admins: [],
    containers: [],
    allowLocked: [],
    maxRequests: 0,
    service: "",
    secrets: [],
  };
  private readonly remembered = new Map<string, { untilMs: number; found: Promise<unknown> }>();

  constructor(
    readonly isSystem: boolean,
    readonly tokens: Tokens,
  ) {}

  /** The owner of work that no user submitted, such as a model. */
  get owner(): string {
    return (this.service ?? this.self).name;
  }

  configure(config: UsersConfig, service: Account | undefined): void {
    this.config = config;
    this.service = service;
    this.remembered.clear();
  }

  async ofPeer(uid: number): Promise<Actor> {
    if (!this.isSystem && uid !== this.self.uid && uid !== 0)
      fail(
        "forbidden",
        `This is the personal daemon of ${this.self.name}.`,
        "Start your own, with `hotdesk serve`.",
      );
    const account = this.isSystem ? await this.find(uid) : this.self;
    if (!account)
      fail(
        "forbidden",
        `The uid ${uid} has no account on this machine.`,
        "Run this as a user who has an account.",
      );
    return { account, scope: await this.scopeOf(account), token: null };
  }

  /** `socket` is the connection that the token came on. */
  async ofToken(secret: string, socket: Socket): Promise<Actor | undefined> {
    const token = this.tokens.use(secret);
    if (token?.boundTo === "user" && tcpPeerUidOf(socket) !== token.uid) return undefined;
    return this.actorOf(token);
  }

  /** Cuts an answer that goes on, as a stream does, once its token gives less than it did. */
  cutIfRevoked(actor: Actor, response: ServerResponse): void {
    const { token } = actor;
    if (!token) return;
    const recheck = async () => {
      const now = await this.actorOf(this.tokens.find(token.id)).catch(() => actor);
      if (now?.scope !== actor.scope) response.destroy();
      if (response.destroyed || response.writableEnded) clearInterval(timer);
    };
    const timer = setInterval(recheck, RECHECK_TOKEN_MS).unref();
  }

  async named(name: string): Promise<Account> {
    const account = this.isSystem ? await this.find(name) : name === this.self.name ? this.self : undefined;
    const hint = this.isSystem ? "Check the name." : "A personal daemon serves only the user who started it.";
    return account ?? fail("invalid_request", `There is no user "${name}".`, hint);
  }

  /** The account to launch a user's work as, or `undefined` for the daemon's own. */
  async toRunAs(owned: Owned): Promise<Account | undefined> {
    const { owner, uid } = owned;
    // Work with no uid was submitted to a personal daemon.
    if (uid == null && (!this.isSystem || owner === this.self.name)) return undefined;
    const account = this.isSystem && uid != null ? await this.findAgain({ owner, uid }) : undefined;
    if (!account) throw new Error(`its owner ${owner} is no longer a user of this daemon`);
    if (account.lock) throw new Error(`the account ${owner} ${LOCKS[account.lock]}`);
    return account;
  }

  async mayUseContainers(account: Account): Promise<boolean> {
    return (await this.isAdmin(account)) || this.isListed(account, this.config.containers);
  }

  /** Models' files may lie where users can replace them, so they are opened with the rights that a model has. */
  readonly asService = <T>(open: () => T): T =>
    this.service ? withFileRightsOf(this.service, open) : open();

  /** The daemon's own environment, as far as a model or a hook gets it. */
  get inherited(): Record<string, string> {
    const { secrets } = this.config;
    const harmless = Object.entries(process.env as Record<string, string>).filter(
      ([name]) => name !== "HOTDESK_TOKEN" && !secrets.includes(name),
    );
    const { PATH: _path, ...login } = this.service ? loginEnvOf(this.service) : { PATH: "" };
    return { ...Object.fromEntries(harmless), ...login };
  }

  /** A token gives no more than its user has now, and nothing once their account, or that of its maker, is gone. */
  private async actorOf(token: Token | undefined): Promise<Actor | undefined> {
    const account = token && (await this.findAgain(token));
    if (!token || !account || account.lock === "expired") return undefined;
    if (token.parent !== null && !(await this.actorOf(this.tokens.find(token.parent)))) return undefined;
    const most = await this.scopeOf(account);
    const scope = covers(most, token.scope) ? token.scope : most;
    return { account, scope, token: { id: token.id, expiresAt: token.expiresAt } };
  }

  private async scopeOf(account: Account): Promise<AccessScope> {
    if (account.lock) return "read";
    return (await this.isAdmin(account)) ? "admin" : "submit";
  }

  private async isAdmin(account: Account): Promise<boolean> {
    return !this.isSystem || account.uid === 0 || this.isListed(account, this.config.admins);
  }

  private async isListed({ name, groups }: Account, list: string[]): Promise<boolean> {
    const named = list.flatMap((entry) => (entry.startsWith("@") ? entry : []));
    const gids = await Promise.all(
      named.map((entry) => this.remember(entry, () => findGroup(entry.slice(1)))),
    );
    return list.includes(name) || gids.some((gid) => gid !== undefined && groups.includes(gid));
  }

  private async findAgain({ owner, uid }: { owner: string; uid: number }): Promise<Account | undefined> {
    if (!this.isSystem) return uid === this.self.uid ? this.self : undefined;
    const account = await this.find(uid);
    return account && owns(account, { owner, uid }) ? account : undefined;
  }

  private find(nameOrUid: string | number): Promise<Account | undefined> {
    return this.remember(`user ${nameOrUid}`, async () => {
      const account = await findAccount(nameOrUid);
      if (account?.lock && (account.uid === 0 || (await this.isListed(account, this.config.allowLocked))))
        delete account.lock;
      return account;
    });
  }

  private remember<T>(key: string, find: () => Promise<T>): Promise<T> {
    for (const [old, { untilMs }] of this.remembered) if (untilMs < nowMs()) this.remembered.delete(old);
    const entry = this.remembered.get(key) ?? { untilMs: nowMs() + REMEMBER_MS, found: find() };
    this.remembered.set(key, entry);
    return entry.found as Promise<T>;
  }
}

export async function serviceAccount(name: string): Promise<Account> {
  const account = await findAccount(name);
  if (account && account.uid !== 0) return account;
  return fail(
    "invalid_config",
    account
      ? "users.service must not be root."
      : `There is no user "${name}" for models and notify commands to run as.`,
    `Make one with \`sudo ${USERADD}\`, or name another as \`users.service\`.`,
  );
}
