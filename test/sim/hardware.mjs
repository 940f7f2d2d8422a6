// What is really on the cards and in the process table, whatever the daemon believes.
export const RESERVED_MIB = 400;
export const HOST = { memoryMib: 64 * 1024, centiCpus: 1600 };

export const total = (amounts) => [...amounts].reduce((all, amount) => all + amount, 0);

export class Hardware {
  /** By token. One stays here after its death, for its exit code and what it has yet to free. */
  processes = new Map();
  foreign = [];
  lastPid = 100;
  /** `fails`, `hangs`, or the UUID of a card that gives no figures. */
  toolFault = undefined;

  constructor(sim) {
    this.sim = sim;
    const { cardsMib } = sim.setup;
    this.cards = cardsMib.map((totalMib, index) => ({ uuid: `GPU-${index}`, index, totalMib }));
  }

  get living() {
    return [...this.processes.values()].filter(({ alive }) => alive);
  }

  usedMib(uuid) {
    let total = 0;
    for (const { uses } of this.processes.values()) total += uses.get(uuid) ?? 0;
    for (const use of this.foreign) total += use.uuid === uuid ? use.mib : 0;
    return total;
  }

  freeMib(uuid) {
    return this.cards.find((card) => card.uuid === uuid).totalMib - RESERVED_MIB - this.usedMib(uuid);
  }

  /** A wrapper, which waits at its gate. */
  spawn({ id, kind, name, lease }, habits) {
    const { token, portions, fingerprint } = lease;
    const process = {
      token,
      id,
      kind,
      name,
      portions,
      fingerprint,
      habits,
      alive: true,
      pid: ++this.lastPid,
      cuda: "running",
      naps: 0,
      uses: new Map(),
    };
    this.processes.set(token, process);
    return process;
  }

  letGo(process) {
    const { chance, promises } = this.sim;
    const { habits } = process;
    if (!process.alive) return;
    process.ran = true;
    promises.onRun(process);
    const loadMs = chance.delay(habits.loadMs);
    this.whileAlive(process, chance.upTo(loadMs), () => this.allocate(process));
    if (process.kind !== "model")
      this.whileAlive(process, habits.runMs, () => this.exit(process, habits.exitCode()));
    else if (habits.crashes()) this.whileAlive(process, loadMs, () => this.exit(process, 1));
    else this.whileAlive(process, loadMs, () => Object.assign(process, { ready: true }).onReady?.());
  }

  allocate(process) {
    for (const { pool, amount } of process.portions.filter(({ pool }) => pool.startsWith("GPU"))) {
      if (
        this.take(
          process,
          pool,
          Math.min(process.habits.isGreedy ? Infinity : amount, process.habits.takesMib),
        )
      )
        continue;
      this.sim.promises.onOutOfMemory(process, pool);
      process.ranOut = "card";
      return this.exit(process, 1);
    }
  }

  sleep(process) {
    const { chance, faults } = this.sim;
    Object.assign(process, { asleep: true, ready: false });
    const nap = ++process.naps;
    this.whileAlive(process, faults.releaseDelayMs(), () => {
      if (!process.asleep || nap !== process.naps) return;
      for (const [uuid, mib] of process.uses) process.uses.set(uuid, Math.min(mib, chance.oneOf(400, 1500)));
    });
  }

  wake(process, portions) {
    Object.assign(process, { asleep: false, portions });
    this.whileAlive(process, this.sim.chance.delay(3000), () => {
      process.uses.clear();
      this.allocate(process);
      if (process.alive) Object.assign(process, { ready: true }).onReady?.();
    });
  }

  take(process, uuid, mib) {
    if (mib > this.freeMib(uuid)) return false;
    process.uses.set(uuid, (process.uses.get(uuid) ?? 0) + mib);
    return true;
  }

  exit(process, exit) {
    const { timeline, faults, log } = this.sim;
    if (!process.alive) return;
    log?.(`${process.token} (${process.name}) exits: ${exit}`);
    Object.assign(process, { alive: false, exit, exitFile: exit, diedAt: this.sim.tick() });
    timeline.after(faults.releaseDelayMs(), () => {
      process.uses.clear();
      this.forgetIfOver(process);
    });
    process.onExit?.();
  }

  dispose(process) {
    Object.assign(process, { exitFile: null, disposed: true });
    this.forgetIfOver(process);
  }

  forgetIfOver({ token, disposed, uses }) {
    if (disposed && uses.size === 0) this.processes.delete(token);
  }

  reboot() {
    for (const process of this.processes.values()) {
      this.exit(process, "rebooted");
      process.uses.clear();
    }
  }

  /** What the GPU tool says now, and the truth that goes with it. */
  readGpus() {
    const truth = { usedMib: new Map(), uses: new Map() };
    if (this.toolFault === "fails" || this.toolFault === "hangs")
      return {
        truth,
        reading: { devices: [], faults: [{ vendor: "nvidia", message: "It failed.", lasting: false }] },
      };
    for (const { token, uses } of this.processes.values()) truth.uses.set(token, new Map(uses));
    const devices = this.cards.map((card) => {
      const device = {
        ...card,
        name: "RTX",
        vendor: "nvidia",
        unified: false,
        utilizationPercent: null,
        parkObstacle: this.sim.setup.parkObstacle,
      };
      if (this.toolFault === card.uuid) return { ...device, usedMib: null, freeMib: null, processes: null };
      const usedMib = this.usedMib(card.uuid);
      truth.usedMib.set(card.uuid, usedMib);
      const processes = this.sim.setup.listsProcesses ? this.listed(card.uuid) : null;
      return { ...device, usedMib, freeMib: card.totalMib - RESERVED_MIB - usedMib, processes };
    });
    return { truth, reading: { devices, faults: [] } };
  }

  readHost() {
    const attemptMib = new Map(
      this.living.map(({ token, copy = [] }) => [token, 100 + total(copy.values())]),
    );
    const parked = [...this.processes.values()].filter(
      ({ copy, alive, frozen }) => copy && (!alive || frozen),
    );
    return {
      totalMib: HOST.memoryMib,
      availableMib: HOST.memoryMib - total(attemptMib.values()),
      limitMib: HOST.memoryMib,
      limitCentiCpus: HOST.centiCpus,
      wallOffsetMs: this.sim.timeline.wallOffsetMs,
      attemptMib,
      parkedProcesses: new Map(parked.map(({ pid, alive }) => [pid, alive ? "frozen" : "ended"])),
    };
  }

  listed(uuid) {
    const ours = [...this.processes.values()].filter(({ uses }) => uses.get(uuid));
    return [
      ...ours.map(({ pid, uses, token, alive, habits }) => ({
        pid,
        parkObstacle: habits.parkObstacle,
        name: "engine",
        usedMib: uses.get(uuid),
        ...(alive && { user: "me" }),
        ...(alive && !habits.outside && { token }),
      })),
      ...this.foreign
        .filter((use) => use.compute && use.uuid === uuid)
        .map(({ mib }) => ({ pid: 2, name: "python", usedMib: mib, user: "other" })),
    ];
  }

  /** A process that is locked or checkpointed blocks at its next CUDA call. */
  whileAlive(process, delayMs, action) {
    if (delayMs === Infinity) return;
    this.sim.timeline.after(delayMs, () => {
      if (!process.alive) return;
      if (process.cuda === "running") action();
      else this.whileAlive(process, 3000, action);
    });
  }
}
