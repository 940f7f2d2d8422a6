/** This host as a member of its fleet: puts the parts together, and keeps them in touch with Valkey. */
import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import type { Redis } from "ioredis";
import { plural } from "../common/format.js";
import { fail, messageOf } from "../common/problem.js";
import type { FleetOptions } from "../config/options.js";
import type { Daemon } from "../daemon/daemon.js";
import type { Finding } from "../doctor/finding.js";
import type { Gateway } from "../gateway/gateway.js";
import { sleep } from "../system/time.js";
import { checkFleet, checkValkey } from "./hosts/doctor.js";
import { FleetPeers } from "./hosts/peers.js";
import { changeKeyOf, type Host, type HostRow, type HostView, viewOf } from "./hosts/row.js";
import { Valkey, type ValkeyConnection } from "./hosts/valkey.js";
import type { Message, SendMessage } from "./messages.js";
import { JobFinder } from "./origin/job-finder.js";
import { OriginLoop } from "./origin/loop.js";
import { Mirror } from "./origin/mirror.js";
import { FleetRecords } from "./records.js";
import { Registry } from "./registry.js";
import { Seal } from "./seal.js";
import { FleetService } from "./service.js";
import { TargetAttempts } from "./target/attempts.js";

/** A busy host publishes its changes no more often than this. */
const CHANGE_GAP_MS = 100;
/** What a last row is given at shutdown, and what a submission gives the first connection. */
const FAREWELL_MS = 500;
const GREETING_MS = 3000;

interface Envelope {
  from: string;
  expiresAtMs: number;
  message: Message;
}

export class Member {
  readonly boot = randomUUID();
  readonly records: FleetRecords;
  readonly seal: Seal;
  readonly valkey: Valkey;
  readonly registry: Registry;
  readonly mirror: Mirror;
  readonly origin: OriginLoop;
  readonly guests: TargetAttempts;
  readonly peers: FleetPeers;
  readonly desk: FleetService;
  private readonly identity: string;
  private readonly closing = new AbortController();
  private readonly tried = new AbortController();
  private published = "";
  private gap: NodeJS.Timeout | undefined;
  private lastStampMs = 0;
  private aheadMs = 0;
  private said = new Set<string>();

  constructor(
    private readonly daemon: Daemon,
    gateway: Gateway,
    readonly options: FleetOptions,
    private readonly listening: () => string[],
  ) {
    const { name, url, secret, allowRoot } = options;
    const { send } = this;
    const { queries, outbox, environments, identity } = daemon.parts.store;
    const records = new FleetRecords(queries, outbox, environments);
    this.records = records;
    this.identity = identity;
    this.seal = new Seal(secret);
    this.valkey = new Valkey(url);
    this.registry = new Registry(options, this.seal, (row, earlier) => this.noteRow(row, earlier));
    this.mirror = new Mirror(name, records, this.valkey, this.seal);
    const { registry, mirror } = this;
    this.origin = new OriginLoop(daemon, records, {
      registry,
      mirror,
      send,
      isConnected: () => !this.valkey.fault,
    });
    this.guests = new TargetAttempts(daemon, records, { allowRoot, send, stamp: () => this.stamp() });
    this.peers = new FleetPeers(daemon, this, gateway);
    this.desk = new FleetService(
      daemon,
      this,
      new JobFinder(name, { origin: this.origin, mirror, registry, records }, this.closing.signal),
    );
  }

  /** Of its gateway, as the others reach it. */
  get address(): string | null {
    const urls = this.listening();
    const own = urls.find((url) => !/\/\/(127\.|localhost|\[::1\])/.test(url)) ?? urls[0];
    return own
      ? (this.options.advertise ?? own.replace(/\/\/(0\.0\.0\.0|\[::\]):/, `//${hostname()}:`))
      : null;
  }

  /** It waits for nothing: the daemon serves whether Valkey is there or not. */
  start(): void {
    void (async () => {
      await this.daemon.firstReading();
      this.guests.start();
      this.daemon.afterTurns(() => this.noticeTurn(), this.closing.signal);
      await this.valkey.run(
        (connection) => this.join(connection),
        () => this.noteConnection(),
      );
    })();
  }

  /** Whether it can go on under these options. Leaving would cut the requests that it is passing on. */
  adapt(options: FleetOptions | undefined): boolean {
    const terms = (one: FleetOptions | undefined) => JSON.stringify({ ...one, fingerprints: null });
    if (!options || terms(options) !== terms(this.options)) return false;
    this.options.fingerprints = options.fingerprints;
    this.published = "";
    return true;
  }

  view(): HostView {
    return viewOf(this.daemon, this.address);
  }

  /** Reads the registry now, or rejects soon. */
  async refresh(): Promise<void> {
    await sleep(GREETING_MS, this.tried.signal);
    await this.valkey.ask(({ redis }) => this.registry.read(redis));
  }

  /** A message expires with its host's row, so none is still good once that host counts as silent. */
  readonly send: SendMessage = async (host, message) => {
    const { row, state } = this.registry.host(host) ?? {};
    if (!row || state !== "alive") return false;
    const envelope: Envelope = { from: this.options.name, expiresAtMs: row.expiresAtMs, message };
    const text = this.seal.close(["message", host, row.identity], envelope);
    return this.valkey
      .ask((connection) => connection.enqueue(host, message.type, text))
      .then(
        () => true,
        () => false,
      );
  };

  check(): Promise<Finding[]> {
    return checkFleet(this);
  }

  cancelAll(): void {
    this.origin.cancel(
      this.origin.live.map(({ id }) => id),
      "for shutdown",
    );
  }

  async close(): Promise<void> {
    this.closing.abort();
    this.origin.close();
    clearTimeout(this.gap);
    const farewell = this.valkey.ask(({ redis }) => Promise.all([this.publish(redis), this.mirror.flush()]));
    await Promise.race([farewell.catch(() => undefined), sleep(FAREWELL_MS)]);
    this.valkey.close();
    this.peers.close();
  }

  private async join(connection: ValkeyConnection): Promise<void> {
    const { redis, signal } = connection;
    await this.registry.follow(connection);
    await this.takeName(redis);
    await this.readClock(redis);
    await this.origin.formerOwners.refresh();
    await this.publish(redis);
    connection.consume(this.options.name, (data) => this.receive(data));
    for (const { message, fix } of await checkValkey(redis)) this.warnOnce(`${message} ${fix}`);
    void (async () => {
      await sleep(this.options.heartbeatMs, signal);
      for (; !signal.aborted; await sleep(this.options.heartbeatMs, signal)) await this.beat(redis);
    })().catch(connection.end);
  }

  /** Jobs and their attempts know a host by its name, so that changes only while there are none. */
  private async takeName(redis: Redis): Promise<void> {
    const { records } = this;
    const [earlier, { name }] = [records.name, this.options];
    if (earlier === name) return;
    const open = this.origin.table.jobs.size + this.guests.count;
    if (earlier !== null && open > 0)
      fail(
        "fleet_unavailable",
        `This host does not join as ${name}, as it has ${plural(open, "fleet job")} under the name ${earlier}.`,
        `Set \`fleet.name\` to ${earlier} until they have ended.`,
      );
    if (earlier !== null && this.registry.host(earlier)?.row.identity === this.identity)
      await Promise.all([this.registry.remove(redis, earlier), this.mirror.remove(redis, earlier)]);
    records.name = name;
  }

  private async beat(redis: Redis): Promise<void> {
    await this.readClock(redis);
    await this.registry.read(redis);
    void this.origin.formerOwners.refresh();
    await this.publish(redis);
    this.catchUp();
    this.peers.dropSilent();
    this.tidy(() => this.guests.forgetOld());
  }

  private catchUp(): void {
    this.origin.resend();
    void this.mirror.flush();
  }

  private noteConnection(): void {
    const { valkey, options, daemon } = this;
    this.tried.abort();
    if (valkey.fault) {
      this.warnOnce(`${valkey.fault.message} ${valkey.fault.hint}`);
      return;
    }
    daemon.parts.journal.write(`Joined the fleet as ${options.name}, on Valkey at ${valkey.address}.`);
    this.said.clear();
    for (const name of this.registry.strangers)
      this.warnOnce(`${name} has another \`fleet.secret\`, so it is left out.`);
    this.catchUp();
    this.noticeTurn();
  }

  private noteRow(row: HostRow, earlier: Host | undefined): void {
    const isBack = earlier?.state !== "alive" || earlier.row.boot !== row.boot;
    if (isBack) this.origin.resend(row.name);
    else this.origin.schedule();
  }

  private noticeTurn(): void {
    if (this.closing.signal.aborted) return;
    this.tidy(() => this.guests.noticeChanges());
    this.gap ??= setTimeout(() => {
      this.gap = undefined;
      if (changeKeyOf(this.view()) !== this.published)
        this.valkey.ask(({ redis }) => this.publish(redis)).catch(() => undefined);
    }, CHANGE_GAP_MS);
  }

  private publish(redis: Redis): Promise<void> {
    const { identity, boot, aheadMs, options } = this;
    const view = this.view();
    const atMs = this.stamp();
    const hasLeft = this.closing.signal.aborted;
    this.published = changeKeyOf(view);
    return this.registry.publish(redis, {
      ...view,
      bar: view.bar ?? (hasLeft ? "has left the fleet" : null),
      hasLeft,
      formerOwners: this.origin.formerOwners.list,
      ...{ name: options.name, identity, boot, fingerprints: options.fingerprints },
      ...{ atMs, expiresAtMs: atMs + options.expiryMs, aheadMs },
    });
  }

  private async receive(data: unknown): Promise<void> {
    const envelope = this.seal.open<Envelope>(["message", this.options.name, this.identity], data);
    if (!envelope)
      return this.warnOnce(
        "A message was dropped, as it was not sealed for this host with the fleet's secret.",
      );
    const { from, expiresAtMs, message } = envelope;
    if (expiresAtMs < Date.now() || this.closing.signal.aborted) return;
    try {
      if (message.type === "offer") await this.guests.take(from, message);
      else if (message.type === "orders") await this.guests.obey(from, message.orders);
      else if (message.type === "reports") this.origin.take(from, message.reports);
      else if (message.type === "cancel") this.origin.cancel(message.ids, message.stopMessage);
    } catch (error) {
      this.warnOnce(`A message from ${from} could not be acted on: ${messageOf(error)}`);
    }
  }

  private async readClock(redis: Redis): Promise<void> {
    const [seconds = 0, micros = 0] = (await redis.time()).map(Number);
    this.aheadMs = Math.round(Date.now() - seconds * 1000 - micros / 1000);
  }

  /** The wall clock's time, made to rise with each call. */
  private stamp(): number {
    this.lastStampMs = Math.max(Date.now(), this.lastStampMs + 1 / 64);
    return this.lastStampMs;
  }

  private tidy(chore: () => void): void {
    try {
      chore();
    } catch (error) {
      this.warnOnce(`Cannot use the fleet's records: ${messageOf(error)}.`);
    }
  }

  /** Once for each connection, as most of these would come again with every try. */
  private warnOnce(message: string): void {
    if (!this.said.has(message) && this.said.size < 100) this.daemon.parts.journal.warn(message);
    if (this.said.size < 100) this.said.add(message);
  }
}
