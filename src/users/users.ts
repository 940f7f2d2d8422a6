/** The users of one daemon: its owner alone, or on a system-wide one, all of the machine's. */
import { homedir } from "node:os";
import { fail } from "../core/problem.js";
import { nowMs } from "../system/time.js";
import { ownUser } from "../system/user.js";
import { type Account, findAccount, findGroup, loginEnvOf, USERADD } from "./account.js";
import { type Actor, covers } from "./actor.js";
import { lookingAs } from "./credentials.js";
import type { Tokens } from "./tokens.js";

/** How long a change to an account or a group may go unnoticed. */
const REMEMBER_MS = 10_000;

/** Each entry of a list is a user's name, or `@` and a group's. */
export interface UsersConfig {
  admins: string[];
  containers: string[];
  service: string;
  /** Variables that the config reads keys and secrets from. None is passed on. */
  secrets: string[];
}

export class Users {
  /** What models and hooks run as. Nothing, on a personal daemon. */
  service: Account | undefined;
  private readonly self: Account = { ...ownUser(), home: homedir(), shell: "/bin/sh" };
  private config: UsersConfig = { admins: [], containers: [], service: "", secrets: [] };
  private readonly remembered = new Map<string, { untilMs: number; found: Promise<unknown> }>();

  constructor(
    readonly isSystem: boolean,
    readonly tokens: Tokens,
  ) {}

  /** The owner of what is no user's own. */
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
      fail("forbidden", `The uid ${uid} has no account on this machine.`, "Run this as a user who has.");
    return { account, scope: (await this.isAdmin(account)) ? "admin" : "submit", token: null };
  }

  /** A token gives no more than its user has now, and nothing once their account is gone. */
  async ofToken(secret: string): Promise<Actor | undefined> {
    const token = this.tokens.use(secret);
    const account = token && (await this.findAgain(token));
    if (!token || !account) return undefined;
    const scope = covers("submit", token.scope) || (await this.isAdmin(account)) ? token.scope : "submit";
    return { account, scope, token: { id: token.id, expiresAt: token.expiresAt } };
  }

  /** On a personal daemon there is only its owner. */
  async named(name: string): Promise<Account> {
    const account = this.isSystem ? await this.find(name) : name === this.self.name ? this.self : undefined;
    const hint = this.isSystem ? "Check the name." : "A personal daemon has only its owner.";
    return account ?? fail("invalid_request", `There is no user "${name}".`, hint);
  }

  /** Who a user's work is launched as. Nothing, where that is the daemon's own user. */
  async toRunAs(who: { owner: string; uid?: number | undefined }): Promise<Account | undefined> {
    const { owner, uid } = who;
    // What has no uid was submitted to a personal daemon.
    if (uid === undefined && (!this.isSystem || owner === this.self.name)) return undefined;
    const account = this.isSystem && uid !== undefined ? await this.findAgain({ owner, uid }) : undefined;
    if (!account) throw new Error(`its owner ${who.owner} is no user of this daemon any more`);
    return account;
  }

  async mayUseContainers(account: Account): Promise<boolean> {
    return (await this.isAdmin(account)) || this.isListed(account, this.config.containers);
  }

  /** Models' files may lie where users can replace them, so they are opened with the rights that a model has. */
  readonly asService = <T>(look: () => T): T => (this.service ? lookingAs(this.service, look) : look());

  /** The daemon's own environment, as far as a model or a hook gets it. */
  get inherited(): Record<string, string> {
    const { secrets } = this.config;
    const harmless = Object.entries(process.env as Record<string, string>).filter(
      ([name]) => name !== "HOTDESK_TOKEN" && !secrets.includes(name),
    );
    const { PATH: _path, ...login } = this.service ? loginEnvOf(this.service) : { PATH: "" };
    return { ...Object.fromEntries(harmless), ...login };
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

  /** A name may have been given to someone else since, and so may a uid. */
  private async findAgain({ owner, uid }: { owner: string; uid: number }): Promise<Account | undefined> {
    const account = this.isSystem ? await this.find(uid) : this.self;
    return account?.uid === uid && (!this.isSystem || account.name === owner) ? account : undefined;
  }

  private find(nameOrUid: string | number): Promise<Account | undefined> {
    return this.remember(`user ${nameOrUid}`, () => findAccount(nameOrUid));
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
      : `There is no user "${name}" for models and hooks to run as.`,
    `Make one with \`sudo ${USERADD}\`, or name another as \`users.service\`.`,
  );
}
