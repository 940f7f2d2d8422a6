/** What Prometheus is told. Gauges are as of the last reading: a scrape never reads the hardware. */
import { Counter, Gauge, Histogram, Registry } from "prom-client";
import {
  CPU,
  type Holder,
  leasedOf,
  ledgerOf,
  liveWorkloads,
  managedDevices,
  type Progress,
  type State,
  waitingSinceMs,
} from "../core/index.js";

const BRIEF = [0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 600];
const LONG = [0.1, 1, 10, 60, 300, 1800, 3600, 4 * 3600, 12 * 3600, 24 * 3600];

/** Of one model, since the library was last told. To tell it of each request is a twentieth of the gateway's time. */
interface Traffic {
  byStatus: Map<number, number>;
  seconds: number[];
  input: number;
  output: number;
}
const MAX_UNTOLD = 256;

export class Metrics {
  private readonly untold = new Map<string, Traffic>();
  private readonly registry = new Registry();
  private readonly gauges: Gauge[] = [];
  private readonly capacity = this.gauge("capacity_bytes", "Memory that can be leased.", "pool");
  private readonly leased = this.gauge("leased_bytes", "Memory counted for leases.", "pool");
  private readonly foreign = this.gauge(
    "foreign_bytes",
    "Memory taken by what hotdesk did not start.",
    "pool",
  );
  private readonly used = this.gauge("used_bytes", "Memory in use, as the card reports it.", "pool");
  private readonly busy = this.gauge("utilization_ratio", "How busy the card is.", "pool");
  private readonly power = this.gauge("power_watts", "What the card draws.", "pool");
  private readonly temperature = this.gauge("temperature_celsius", "How hot the card is.", "pool");
  private readonly xid = this.gauge("last_xid", "The last error that NVIDIA's driver has reported.", "pool");
  private readonly cpus = this.gauge("cpus", "The CPU budget, and what is leased of it.", "of");
  private readonly workloads = this.gauge("workloads", "Live workloads.", "kind", "state");
  private readonly oldest = this.gauge(
    "oldest_wait_seconds",
    "How long the oldest waiter has waited.",
    "kind",
  );
  private readonly waits = this.histogram("wait_seconds", "From the queue to a lease.", LONG, "kind");
  private readonly loads = this.histogram(
    "model_load_seconds",
    "From a launch or a wake to ready.",
    BRIEF,
    "model",
  );
  private readonly ends = this.counter("leases_ended_total", "Leases that have ended.", "kind", "reason");
  private readonly evictions = this.counter(
    "evictions_total",
    "Holders that made room.",
    "kind",
    "model",
    "how",
  );
  private readonly requests = this.counter(
    "requests_total",
    "Requests, other than polls.",
    "model",
    "status",
  );
  private readonly durations = this.histogram(
    "request_seconds",
    "From arrival to the last byte.",
    BRIEF,
    "model",
  );
  private readonly delays = this.histogram(
    "request_wait_seconds",
    "Of those that had to wait.",
    BRIEF,
    "model",
  );
  private readonly tokens = this.counter(
    "tokens_total",
    "As the engine's answers report them.",
    "model",
    "type",
  );

  noteGrant(state: State, holder: Holder): void {
    const waitedMs = holder.lease.grantedAtMs - waitingSinceMs(state, holder);
    this.waits.observe({ kind: holder.kind }, Math.max(0, waitedMs) / 1000);
  }

  noteLoad(model: string, tookMs: number): void {
    this.loads.observe({ model }, tookMs / 1000);
  }

  noteProgress({ phase, reason, workload }: Progress): void {
    const { kind, name } = workload;
    if (phase === "stopped" && reason) this.ends.inc({ kind, reason });
    const how = phase === "stopped" ? "stop" : phase === "sleeping" ? "sleep" : undefined;
    const cause = "suspension" in workload.phase ? workload.phase.suspension.reason : reason;
    if (how && cause === "evicted") this.evictions.inc({ kind, model: kind === "model" ? name : "", how });
  }

  noteRequest(model: string, status: number, tookMs: number): void {
    const { byStatus, seconds } = this.trafficOf(model);
    byStatus.set(status, (byStatus.get(status) ?? 0) + 1);
    if (seconds.push(tookMs / 1000) >= MAX_UNTOLD) this.tell();
  }

  noteRequestWait(model: string, waitedMs: number): void {
    this.delays.observe({ model }, waitedMs / 1000);
  }

  noteTokens(model: string, { input, output }: { input: number; output: number }): void {
    const traffic = this.trafficOf(model);
    traffic.input += input;
    traffic.output += output;
  }

  async scrape(state: State, nowMs: number): Promise<{ contentType: string; text: string }> {
    this.tell();
    for (const gauge of this.gauges) gauge.reset();
    for (const account of ledgerOf(state).values()) {
      const { pool, capacity, foreign } = account;
      if (pool === CPU) {
        this.cpus.set({ of: "capacity" }, capacity / 100);
        this.cpus.set({ of: "leased" }, leasedOf(account) / 100);
        continue;
      }
      this.capacity.set({ pool }, capacity * 2 ** 20);
      this.leased.set({ pool }, leasedOf(account) * 2 ** 20);
      this.foreign.set({ pool }, foreign * 2 ** 20);
    }
    for (const { uuid: pool, usedMib, utilizationPercent, powerWatts, temperatureCelsius } of managedDevices(
      state,
    )) {
      const xid = state.xidErrors.get(pool)?.last;
      if (powerWatts != null) this.power.set({ pool }, powerWatts);
      if (temperatureCelsius != null) this.temperature.set({ pool }, temperatureCelsius);
      if (xid !== undefined) this.xid.set({ pool }, xid);
      if (usedMib !== null) this.used.set({ pool }, usedMib * 2 ** 20);
      if (utilizationPercent !== null) this.busy.set({ pool }, utilizationPercent / 100);
    }
    const longestMs = new Map<string, number>();
    for (const waiter of state.waiters.values())
      longestMs.set(
        waiter.kind,
        Math.max(longestMs.get(waiter.kind) ?? 0, nowMs - waitingSinceMs(state, waiter)),
      );
    for (const [kind, ms] of longestMs) this.oldest.set({ kind }, ms / 1000);
    for (const workload of liveWorkloads(state))
      this.workloads.inc({ kind: workload.kind, state: workload.state });
    return { contentType: this.registry.contentType, text: await this.registry.metrics() };
  }

  private trafficOf(model: string): Traffic {
    const known = this.untold.get(model);
    if (known) return known;
    const traffic = { byStatus: new Map(), seconds: [], input: 0, output: 0 };
    this.untold.set(model, traffic);
    return traffic;
  }

  private tell(): void {
    for (const [model, { byStatus, seconds, input, output }] of this.untold) {
      const durations = this.durations.labels({ model });
      for (const [status, count] of byStatus) this.requests.inc({ model, status }, count);
      for (const took of seconds) durations.observe(took);
      if (input > 0) this.tokens.inc({ model, type: "input" }, input);
      if (output > 0) this.tokens.inc({ model, type: "output" }, output);
    }
    this.untold.clear();
  }

  private optionsOf(name: string, help: string, labelNames: string[]) {
    return { name: `hotdesk_${name}`, help, labelNames, registers: [this.registry] };
  }

  private gauge(name: string, help: string, ...labels: string[]): Gauge {
    const gauge = new Gauge(this.optionsOf(name, help, labels));
    this.gauges.push(gauge);
    return gauge;
  }

  private counter(name: string, help: string, ...labels: string[]): Counter {
    return new Counter(this.optionsOf(name, help, labels));
  }

  private histogram(name: string, help: string, buckets: number[], ...labels: string[]): Histogram {
    return new Histogram({ ...this.optionsOf(name, help, labels), buckets });
  }
}
