/** This host as a member of its fleet: puts the parts together, and keeps them in touch with Valkey. */
import { hostname } from "node:os";
import type { Redis } from "ioredis";
import { hostJson } from "../api/views/machine.js";
import { plural } from "../common/format.js";
import { fail, messageOf } from "../common/problem.js";
import type { FleetOptions } from "../config/options.js";
import type { Daemon } from "../daemon/daemon.js";
import type { Finding } from "../doctor/finding.js";
import type { Gateway } from "../gateway/gateway.js";
import { sleep } from "../system/time.js";
import { checkFleet, checkValkey } from "./hosts/doctor.js";
import { FleetNetwork } from "./hosts/network.js";
import { FleetPeers } from "./hosts/peers.js";
import { changeKeyOf, viewOf } from "./hosts/row.js";
import type { ValkeyConnection } from "./hosts/valkey.js";
import { JobFinder } from "./origin/job-finder.js";
import { OriginLoop } from "./origin/loop.js";
import { FleetRecords } from "./records.js";
import { FleetService } from "./service.js";
import { TargetAttempts } from "./target/attempts.js";

/** A busy host publishes its changes no more often than this. */
const CHANGE_GAP_MS = 100;
/** How long a shutdown waits for the last row to be published. */
const SHUTDOWN_GRACE_MS = 500;

export class FleetMember {
  readonly peers: FleetPeers;
  readonly service: FleetService;
  private readonly network: FleetNetwork;
  private readonly origin: OriginLoop;
  private readonly target: TargetAttempts;
  private readonly closing = new AbortController();
  private readonly warned = new Set<string>();
  private publishedKey = "";
  private gap: NodeJS.Timeout | undefined;
  private aheadMs = 0;

  constructor(
    private readonly daemon: Daemon,
    gateway: Gateway,
    private readonly options: FleetOptions,
    private readonly listening: () => string[],
  ) {
    const { queries, outbox, environments, identity } = daemon.parts.store;
    const records = new FleetRecords(queries, outbox, environments);
    this.network = new FleetNetwork(options, identity, (row, earlier) => {
      const isBack = earlier?.state !== "alive" || earlier.row.boot !== row.boot;
      if (isBack) this.origin.resend(row.name);
      else this.origin.schedule();
    });
    this.origin = new OriginLoop(daemon, this.network, records);
    this.target = new TargetAttempts(daemon, this.network, records);
    this.peers = new FleetPeers(daemon, this.network, gateway, this.target);
    const finder = new JobFinder(this.network, this.origin, this.closing.signal);
    const ownJson = () => hostJson(daemon, this.address());
    this.service = new FleetService(daemon, this.network, this.origin, finder, this.peers, ownJson);
  }

  /** Returns at once: the daemon serves whether Valkey is there or not. */
  start(): void {
    void (async () => {
      await this.daemon.firstReading();
      this.target.start();
      this.daemon.afterTurns(() => this.afterTurn(), this.closing.signal);
      await this.network.valkey.run(
        (connection) => this.join(connection),
        () => this.onConnectionChange(),
      );
    })();
  }

  /** Takes up an edited config, unless that needs a new member. Leaving would cut the requests being forwarded. */
  adapt(options: FleetOptions | undefined): boolean {
    const fixedPart = (one: FleetOptions) => JSON.stringify({ ...one, fingerprints: null });
    if (!options || fixedPart(options) !== fixedPart(this.options)) return false;
    this.options.fingerprints = options.fingerprints;
    this.publishedKey = "";
    return true;
  }

  check(): Promise<Finding[]> {
    return checkFleet(this.network, this.peers);
  }

  cancelAll(): void {
    this.origin.cancelAll("for shutdown");
  }

  async close(): Promise<void> {
    const { origin, network } = this;
    this.closing.abort();
    origin.close();
    clearTimeout(this.gap);
    const written = network.valkey.ask(({ redis }) =>
      Promise.all([this.publish(redis), origin.mirror.flush()]),
    );
    await Promise.race([written.catch(() => undefined), sleep(SHUTDOWN_GRACE_MS)]);
    network.valkey.close();
    this.peers.close();
  }

  private address(): string | null {
    const urls = this.listening();
    const own = urls.find((url) => !/\/\/(127\.|localhost|\[::1\])/.test(url)) ?? urls[0];
    const reachable = own?.replace(/\/\/(0\.0\.0\.0|\[::\]):/, `//${hostname()}:`);
    return reachable ? (this.options.advertise ?? reachable) : null;
  }

  private async join(connection: ValkeyConnection): Promise<void> {
    const { redis, signal } = connection;
    await this.network.registry.follow(connection);
    await this.takeName(redis);
    await this.readClock(redis);
    await this.origin.formerOwners.refresh();
    await this.publish(redis);
    connection.consume(this.options.name, (data) => this.receive(data));
    for (const { message, fix } of await checkValkey(redis)) this.warnOnce(`${message} ${fix}`);
    void (async () => {
      await sleep(this.options.heartbeatMs, signal);
      for (; !signal.aborted; await sleep(this.options.heartbeatMs, signal)) await this.heartbeat(redis);
    })().catch(connection.end);
  }

  /** Jobs and their attempts know a host by its name, so the name changes only while there are none. */
  private async takeName(redis: Redis): Promise<void> {
    const { records, table, mirror } = this.origin;
    const { registry, identity } = this.network;
    const [earlier, { name }] = [records.name, this.options];
    if (earlier === name) return;
    const open = table.jobs.size + this.target.count;
    if (earlier !== null && open > 0)
      fail(
        "fleet_unavailable",
        `This host does not join as ${name}, as it has ${plural(open, "fleet job")} under the name ${earlier}.`,
        `Set \`fleet.name\` to ${earlier} until they have ended.`,
      );
    if (earlier !== null && registry.host(earlier)?.row.identity === identity)
      await Promise.all([registry.remove(redis, earlier), mirror.remove(redis, earlier)]);
    records.name = name;
  }

  private async heartbeat(redis: Redis): Promise<void> {
    await this.readClock(redis);
    await this.network.registry.read(redis);
    void this.origin.formerOwners.refresh();
    await this.publish(redis);
    this.catchUp();
    this.peers.dropSilent();
    this.warnOnFailure(() => this.target.forgetOldTokens());
  }

  private catchUp(): void {
    this.origin.resend();
    void this.origin.mirror.flush();
  }

  private onConnectionChange(): void {
    const { valkey, registry, firstTry } = this.network;
    firstTry.abort();
    if (valkey.fault) {
      this.warnOnce(`${valkey.fault.message} ${valkey.fault.hint}`);
      return;
    }
    const { journal } = this.daemon.parts;
    journal.write(`Joined the fleet as ${this.options.name}, on Valkey at ${valkey.address}.`);
    this.warned.clear();
    for (const name of registry.leftOut)
      this.warnOnce(`${name} has another \`fleet.secret\`, so it is left out.`);
    this.catchUp();
    this.afterTurn();
  }

  private afterTurn(): void {
    if (this.closing.signal.aborted) return;
    this.warnOnFailure(() => this.target.reportChanges());
    this.gap ??= setTimeout(() => {
      this.gap = undefined;
      if (changeKeyOf(viewOf(this.daemon, this.address())) !== this.publishedKey)
        this.network.valkey.ask(({ redis }) => this.publish(redis)).catch(() => undefined);
    }, CHANGE_GAP_MS);
  }

  private publish(redis: Redis): Promise<void> {
    const { identity, boot, registry } = this.network;
    const { name, fingerprints, expiryMs } = this.options;
    const view = viewOf(this.daemon, this.address());
    const atMs = this.network.stamp();
    const hasLeft = this.closing.signal.aborted;
    const bar = view.bar ?? (hasLeft ? "has left the fleet" : null);
    const who = { name, identity, boot, fingerprints, formerOwners: this.origin.formerOwners.list };
    const clock = { atMs, expiresAtMs: atMs + expiryMs, aheadMs: this.aheadMs };
    this.publishedKey = changeKeyOf(view);
    return registry.publish(redis, { ...view, ...who, ...clock, bar, hasLeft });
  }

  private async receive(data: unknown): Promise<void> {
    const envelope = this.network.open(data);
    if (!envelope)
      return this.warnOnce(
        "A message was dropped, as it was not encrypted for this host with the fleet's secret.",
      );
    const { from, expiresAtMs, message } = envelope;
    if (expiresAtMs < Date.now() || this.closing.signal.aborted) return;
    const warn = (error: unknown) =>
      this.warnOnce(`A message from ${from} could not be acted on: ${messageOf(error)}`);
    try {
      if (message.type === "offer") await this.target.takeOffer(from, message);
      else if (message.type === "orders") await this.target.takeOrders(from, message.orders);
      else if (message.type === "reports") this.origin.takeReports(from, message.reports);
      // A long stop must not hold up the messages behind it.
      else if (message.type === "cancel") this.cancel(message.ids, message.stopMessage).catch(warn);
    } catch (error) {
      warn(error);
    }
  }

  private cancel(ids: string[], stopMessage: string): Promise<void> {
    const jobs = ids.flatMap((id) => this.origin.table.jobs.get(id) ?? []);
    return this.origin.cancel(jobs, stopMessage);
  }

  private async readClock(redis: Redis): Promise<void> {
    const [seconds = 0, micros = 0] = (await redis.time()).map(Number);
    this.aheadMs = Math.round(Date.now() - seconds * 1000 - micros / 1000);
  }

  private warnOnFailure(useRecords: () => void): void {
    try {
      useRecords();
    } catch (error) {
      this.warnOnce(`Cannot use the fleet's records: ${messageOf(error)}.`);
    }
  }

  /** Warns once for each connection, as most warnings would come again with every try. */
  private warnOnce(message: string): void {
    if (this.warned.has(message) || this.warned.size >= 100) return;
    this.warned.add(message);
    this.daemon.parts.journal.warn(message);
  }
}
