// The real core on made-up cards, whose readings are exact and take no time.
import { writeFileSync } from "node:fs";
import { loadConfig } from "../dist/config/config.js";
import { advance } from "../dist/core/advance.js";
import { newState } from "../dist/core/state/state.js";
import { PLAIN_TASK } from "../dist/core/state/task.js";

export const CARD_MIB = 24 * 1024;

/** The product's own defaults, with these keys of the config changed. */
export function configOf(rig, keys = {}) {
  const file = rig.path("hotdesk.yaml");
  writeFileSync(file, JSON.stringify({ budget: { memory: "off", cpus: "off" }, ...keys }));
  return loadConfig({ file });
}

export const submissionOf = ({
  kind = "job",
  name,
  vram,
  gpus = 1,
  owner = "me",
  project = null,
  ...task
}) => ({
  kind,
  name,
  owner,
  project,
  priority: 0,
  array: null,
  failedAfter: [],
  withinParent: null,
  details: null,
  claim: { gpus, vram, selectors: [], memoryMib: 1024, centiCpus: 100 },
  task: { ...PLAIN_TASK, start: "daemon", ...task },
});

/** `world` has a method for each kind of effect that it cares about, and may `send` events. */
export class Machine {
  nowMs = 1;
  wakeAtMs = Infinity;
  pending = [];
  /** How long a reading takes that no decision waits for. */
  routineMs = 0;
  /** By sensor: when the reading that is under way comes in. */
  reading = new Map();
  /** By token: the portions that each attempt takes. */
  taken = new Map();
  hostMib = 2 ** 20;
  /** By token: why the attempt cannot be parked. */
  parkObstacles = new Map();

  constructor(cards, { settings, recipes }, world = {}) {
    Object.assign(this, { cards, world, state: newState({ settings, tokenPrefix: "t" }) });
    this.send({ type: "configured", settings, models: recipes.map(({ spec }) => spec) });
  }

  send(event) {
    this.pending.push(event);
  }

  /** Runs turns until nothing more happens at this moment. Returns how long each took, in ms. */
  settle() {
    const turnsMs = [];
    for (
      this.finishReadings();
      this.pending.length > 0 || this.wakeAtMs <= this.nowMs;
      this.finishReadings()
    ) {
      const startMs = performance.now();
      const { effects, wakeAtMs } = advance(this.state, this.pending.splice(0), this.nowMs);
      turnsMs.push(performance.now() - startMs);
      this.wakeAtMs = wakeAtMs;
      for (const effect of effects) {
        this[effect.type]?.(effect);
        this.world[effect.type]?.(effect);
      }
    }
    return turnsMs;
  }

  get nextAtMs() {
    return Math.min(this.wakeAtMs, ...this.reading.values());
  }

  read({ sensor }) {
    this.reading.set(sensor, this.nowMs + this.routineMs);
  }

  finishReadings() {
    const { sensors } = this.state;
    for (const [sensor, dueAtMs] of this.reading) {
      if (dueAtMs > this.nowMs && sensors[sensor].needed <= sensors[sensor].finished) continue;
      this.reading.delete(sensor);
      this.finishReading(sensor);
    }
  }

  finishReading(sensor) {
    const { hostMib } = this;
    const host = { totalMib: hostMib, availableMib: hostMib, limitMib: hostMib, limitCentiCpus: 6400 };
    if (sensor === "host")
      this.send({ type: "host_read", reading: { ...host, wallOffsetMs: 0, attemptMib: new Map() } });
    if (sensor === "gpu") this.send({ type: "gpus_read", reading: { devices: this.devices(), faults: [] } });
    if (sensor === "sessions") this.send({ type: "sessions_read", sessions: this.world.sessions() });
  }

  devices() {
    return Array.from({ length: this.cards }, (_, index) => {
      const uuid = `GPU-${index}`;
      const processes = [...this.taken].flatMap(([token, portions]) =>
        portions.flatMap(({ pool, amount }) =>
          pool === uuid
            ? { pid: 1, name: "", usedMib: amount, token, parkObstacle: this.parkObstacles.get(token) }
            : [],
        ),
      );
      const usedMib = processes.reduce((all, one) => all + one.usedMib, 0);
      const figures = { totalMib: CARD_MIB, usedMib, freeMib: CARD_MIB - usedMib, utilizationPercent: null };
      return {
        uuid,
        index,
        name: "card",
        vendor: "nvidia",
        runtimeId: `${index}`,
        unified: false,
        parkObstacle: null,
        ...figures,
        processes,
      };
    });
  }

  prepare({ workload }) {
    this.send({ type: "prepared", id: workload.id });
  }

  launch({ holder: { task, lease } }) {
    this.taken.set(lease.token, lease.portions);
    if (task) this.send({ type: "started", token: lease.token });
  }

  end({ token }) {
    this.taken.delete(token);
    this.send({ type: "gone", token });
  }
}
