/** Prometheus metrics. Gauges are as of the last reading: a scrape never reads the hardware. */
import { Counter, Gauge, Histogram, Registry } from "prom-client";
import {
  CPU,
  type Holder,
  leasedOf,
  ledgerOf,
  managedDevices,
  type Progress,
  type State,
  waitingSinceMs,
} from "../core/index.js";

const BRIEF = [0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 600];
const LONG = [0.1, 1, 10, 60, 300, 1800, 3600, 4 * 3600, 12 * 3600, 24 * 3600];

/** A model's requests since the last flush. Calling prom-client for each took 5% of the gateway's time. */
interface Traffic {
  byStatus: Map<number, number>;
  seconds: number[];
  input: number;
  output: number;
}
const MAX_PENDING = 256;

const EVICTED_BY: Partial<Record<Progress["phase"], string>> = {
  stopped: "stop",
  sleeping: "sleep",
  parked: "park",
};

function defineMetrics() {
  const registry = new Registry();
  const optionsOf = (name: string, help: string, labelNames: string[]) => ({
    name: `hotdesk_${name}`,
    help,
    labelNames,
    registers: [registry],
  });
  const gauge = (name: string, help: string, ...labels: string[]) => new Gauge(optionsOf(name, help, labels));
  const counter = (name: string, help: string, ...labels: string[]) =>
    new Counter(optionsOf(name, help, labels));
  const histogram = (name: string, help: string, buckets: number[], label: string) =>
    new Histogram({ ...optionsOf(name, help, [label]), buckets });
  return {
    registry,
    gauges: {
      capacity: gauge("capacity_bytes", "GPU or host memory that hotdesk can grant to workloads.", "pool"),
      leased: gauge("leased_bytes", "GPU or host memory that is granted to workloads.", "pool"),
      foreign: gauge("foreign_bytes", "Memory used by programs that have no lease from hotdesk.", "pool"),
      used: gauge("used_bytes", "VRAM in use, as the GPU reports it.", "pool"),
      busy: gauge("utilization_ratio", "GPU utilization, from 0 to 1.", "pool"),
      power: gauge("power_watts", "The GPU's power draw.", "pool"),
      temperature: gauge("temperature_celsius", "The GPU's temperature.", "pool"),
      xid: gauge("last_xid", "The last Xid error that NVIDIA's driver reported for the GPU.", "pool"),
      cpus: gauge("cpus", "CPUs that hotdesk can grant (capacity) and has granted (leased).", "of"),
      workloads: gauge("workloads", "Workloads that have not ended.", "kind", "state"),
      oldest: gauge("oldest_wait_seconds", "The longest current wait in the queue.", "kind"),
    },
    waits: histogram("wait_seconds", "Time that workloads spent in the queue.", LONG, "kind"),
    loads: histogram("model_load_seconds", "Time taken to load or wake a model.", BRIEF, "model"),
    ends: counter("leases_ended_total", "Leases (grants of resources) that have ended.", "kind", "reason"),
    evictions: counter(
      "evictions_total",
      "Workloads evicted to free resources for other work.",
      "kind",
      "model",
      "how",
    ),
    parks: counter(
      "parks_total",
      "Jobs and sessions that were parked (moved from VRAM to host memory), unparked, or lost in parking.",
      "kind",
      "step",
    ),
    requests: counter("requests_total", "Requests to models, not counting status polls.", "model", "status"),
    durations: histogram(
      "request_seconds",
      "Time from a request's arrival to its response's last byte.",
      BRIEF,
      "model",
    ),
    delays: histogram(
      "request_wait_seconds",
      "Time that requests waited for a model. Requests that did not wait are not counted.",
      BRIEF,
      "model",
    ),
    tokens: counter(
      "tokens_total",
      "Input and output tokens, as the model server reports them.",
      "model",
      "type",
    ),
  };
}

export class Metrics {
  private readonly pending = new Map<string, Traffic>();
  private readonly series = defineMetrics();

  noteGrant(state: State, holder: Holder): void {
    const waitedMs = holder.lease.grantedAtMs - waitingSinceMs(state, holder);
    this.series.waits.observe({ kind: holder.kind }, Math.max(0, waitedMs) / 1000);
  }

  noteLoad(model: string, tookMs: number): void {
    this.series.loads.observe({ model }, tookMs / 1000);
  }

  noteProgress({ phase, reason, workload }: Progress): void {
    const { kind, name } = workload;
    if (phase === "stopped" && reason) this.series.ends.inc({ kind, reason });
    const how = EVICTED_BY[phase];
    const isLost = phase === "stopped" && workload.stop?.lostInParking;
    if (workload.task && (phase === "parked" || phase === "unparked" || isLost))
      this.series.parks.inc({ kind, step: isLost ? "lost" : phase });
    const cause = "suspension" in workload.phase ? workload.phase.suspension.reason : reason;
    if (how && cause === "evicted")
      this.series.evictions.inc({ kind, model: kind === "model" ? name : "", how });
  }

  noteRequest(model: string, status: number, tookMs: number): void {
    const { byStatus, seconds } = this.trafficOf(model);
    byStatus.set(status, (byStatus.get(status) ?? 0) + 1);
    if (seconds.push(tookMs / 1000) >= MAX_PENDING) this.flush();
  }

  noteRequestWait(model: string, waitedMs: number): void {
    this.series.delays.observe({ model }, waitedMs / 1000);
  }

  noteTokens(model: string, { input, output }: { input: number; output: number }): void {
    const traffic = this.trafficOf(model);
    traffic.input += input;
    traffic.output += output;
  }

  async scrape(state: State, nowMs: number): Promise<{ contentType: string; text: string }> {
    this.flush();
    const { registry, gauges } = this.series;
    for (const gauge of Object.values(gauges)) gauge.reset();
    for (const account of ledgerOf(state).values()) {
      const { pool, capacity, foreign } = account;
      if (pool === CPU) {
        gauges.cpus.set({ of: "capacity" }, capacity / 100);
        gauges.cpus.set({ of: "leased" }, leasedOf(account) / 100);
        continue;
      }
      gauges.capacity.set({ pool }, capacity * 2 ** 20);
      gauges.leased.set({ pool }, leasedOf(account) * 2 ** 20);
      gauges.foreign.set({ pool }, foreign * 2 ** 20);
    }
    for (const device of managedDevices(state)) {
      const { uuid: pool, usedMib, utilizationPercent, powerWatts, temperatureCelsius } = device;
      const xid = state.xidErrors.get(pool)?.last;
      if (powerWatts != null) gauges.power.set({ pool }, powerWatts);
      if (temperatureCelsius != null) gauges.temperature.set({ pool }, temperatureCelsius);
      if (xid !== undefined) gauges.xid.set({ pool }, xid);
      if (usedMib !== null) gauges.used.set({ pool }, usedMib * 2 ** 20);
      if (utilizationPercent !== null) gauges.busy.set({ pool }, utilizationPercent / 100);
    }
    const [longestMs, queued] = [new Map<string, number>(), new Map<string, number>()];
    for (const waiter of state.waiters.values()) {
      const waitedMs = nowMs - waitingSinceMs(state, waiter);
      longestMs.set(waiter.kind, Math.max(longestMs.get(waiter.kind) ?? 0, waitedMs));
      if (!waiter.lease) queued.set(waiter.kind, (queued.get(waiter.kind) ?? 0) + 1);
    }
    for (const [kind, ms] of longestMs) gauges.oldest.set({ kind }, ms / 1000);
    for (const [kind, count] of queued) gauges.workloads.set({ kind, state: "queued" }, count);
    for (const holder of state.holders) gauges.workloads.inc({ kind: holder.kind, state: holder.state });
    return { contentType: registry.contentType, text: await registry.metrics() };
  }

  private trafficOf(model: string): Traffic {
    const known = this.pending.get(model);
    if (known) return known;
    const traffic = { byStatus: new Map(), seconds: [], input: 0, output: 0 };
    this.pending.set(model, traffic);
    return traffic;
  }

  private flush(): void {
    for (const [model, { byStatus, seconds, input, output }] of this.pending) {
      const durations = this.series.durations.labels({ model });
      for (const [status, count] of byStatus) this.series.requests.inc({ model, status }, count);
      for (const took of seconds) durations.observe(took);
      if (input > 0) this.series.tokens.inc({ model, type: "input" }, input);
      if (output > 0) this.series.tokens.inc({ model, type: "output" }, output);
    }
    this.pending.clear();
  }
}
