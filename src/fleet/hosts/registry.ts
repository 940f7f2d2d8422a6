/** The rows of all hosts: publishes this one's, and keeps what the others last said. */
import type { Redis } from "ioredis";
import { fail } from "../../common/problem.js";
import type { FleetOptions } from "../../config/options.js";
import { HOST_NAME } from "../../config/units.js";
import { DAY_MS, nowMs } from "../../system/time.js";
import type { Host, HostRow } from "./row.js";
import type { Seal } from "./seal.js";
import { PREFIX, type ValkeyConnection } from "./valkey.js";

const ROWS = `${PREFIX}:hosts`;
/** How long a silent host stays listed. */
const FORGET_AFTER_MS = 7 * DAY_MS;

/** Channels, unlike keys, are shared by all databases. */
const channelOf = ({ options }: Redis): string => `${ROWS}:${options.db ?? 0}`;

export type OnRow = (row: HostRow, earlier: Host | undefined) => void;

export class Registry {
  /** The names of rows that the secret does not open. */
  leftOut: string[] = [];
  private readonly rows = new Map<string, HostRow>();
  /** When the last reading of all rows began, and since when readings have come without a gap. */
  private heard = { wallMs: 0, atMs: -Infinity, sinceMs: Infinity };

  constructor(
    private readonly options: FleetOptions,
    private readonly seal: Seal,
    private readonly onRow: OnRow,
  ) {}

  get hosts(): Host[] {
    return [...this.rows.keys()].sort().flatMap((name) => this.host(name) ?? []);
  }

  get others(): Host[] {
    return this.hosts.filter(({ row }) => row.name !== this.options.name);
  }

  host(name: string): Host | undefined {
    const row = this.rows.get(name);
    if (!row) return undefined;
    const isAlive = Date.now() < row.expiresAtMs;
    return { row, state: isAlive ? "alive" : this.isSilent(name) ? "silent" : "unheard" };
  }

  /** Only a reading shows silence, and only once Valkey has been up long enough for the host to publish. */
  isSilent(name: string): boolean {
    const { wallMs, atMs, sinceMs } = this.heard;
    return atMs - sinceMs >= this.options.expiryMs && (this.rows.get(name)?.expiresAtMs ?? 0) < wallMs;
  }

  /** Whether the host was alive at the last reading. */
  mayBeThere({ expiresAtMs }: HostRow): boolean {
    return expiresAtMs > this.heard.wallMs;
  }

  async follow(connection: ValkeyConnection): Promise<void> {
    this.heard.sinceMs = Infinity;
    this.heard.atMs = -Infinity;
    await connection.subscribe(channelOf(connection.redis), (text) => this.take(text));
    await this.read(connection.redis);
  }

  async read(redis: Redis): Promise<void> {
    const [wallMs, atMs] = [Date.now(), nowMs()];
    const stored = Object.entries(await redis.hgetall(ROWS));
    // Our own row, from before the secret was mended, is about to be replaced.
    const isOther = (name: string) => HOST_NAME.test(name) && name !== this.options.name;
    this.leftOut = stored.flatMap(([name, text]) => (!this.take(text) && isOther(name) ? name : []));
    const hadGap = atMs - this.heard.atMs > (this.options.expiryMs + this.options.heartbeatMs) / 2;
    this.heard = { wallMs, atMs, sinceMs: hadGap ? atMs : this.heard.sinceMs };
    for (const { name, expiresAtMs } of this.rows.values())
      if (expiresAtMs < wallMs - FORGET_AFTER_MS) await this.remove(redis, name);
  }

  async remove(redis: Redis, name: string): Promise<void> {
    this.rows.delete(name);
    await redis.hdel(ROWS, name);
  }

  async publish(redis: Redis, row: HostRow): Promise<void> {
    const known = this.host(row.name);
    if (known?.state === "alive" && known.row.identity !== row.identity)
      fail(
        "fleet_unavailable",
        `Another daemon is in the fleet as ${row.name}, so this one is not.`,
        "Give one of them another `fleet.name`. If the other is gone, this one joins after `fleet.expiry`.",
      );
    const text = this.seal.close(["row"], row);
    this.keep(row);
    await Promise.all([redis.hset(ROWS, row.name, text), redis.publish(channelOf(redis), text)]);
  }

  /** Returns whether the fleet's secret opens the row. */
  private take(text: string): boolean {
    const row = this.seal.open<HostRow>(["row"], text);
    if (!row) return false;
    this.leftOut = this.leftOut.filter((name) => name !== row.name);
    this.keep(row);
    return true;
  }

  /** Ignores an old row that is played back, unless the kept row came from a clock that was far ahead. */
  private keep(row: HostRow): void {
    const earlier = this.host(row.name);
    const isAhead =
      (earlier?.row.atMs ?? 0) > Date.now() + this.options.expiryMs && Date.now() < row.expiresAtMs;
    if (earlier && (earlier.row.atMs === row.atMs || (earlier.row.atMs > row.atMs && !isAhead))) return;
    const renamed = [...this.rows.values()].find(
      ({ name, identity }) => identity === row.identity && name !== row.name,
    );
    if (renamed && renamed.atMs > row.atMs) return;
    this.rows.delete(renamed?.name ?? "");
    this.rows.set(row.name, row);
    this.onRow(row, earlier);
  }
}
