// Bad luck. Each run has its own few kinds of it, which reaches rarer states than all kinds at once would.
import { GIB } from "./setup.mjs";

const KINDS = [
  "crash",
  "reboot",
  "failReadings",
  "failWrites",
  "refuseToDie",
  "killOutright",
  "stall",
  "jumpClock",
  "echoOldEvent",
  "hideSigns",
  "addForeignUse",
  "grow",
  "silenceRuntime",
  "freeze",
];

export class Faults {
  areOn = true;
  oldTokens = [];

  constructor(sim) {
    const { chance, setup } = sim;
    this.sim = sim;
    this.kinds = KINDS.filter(() => chance.odds(0.6));
    if (setup.tame) this.kinds = this.kinds.filter((kind) => kind !== "addForeignUse" && kind !== "grow");
    this.slowReadings = chance.odds(0.5);
    this.slowReleases = chance.odds(0.5);
    this.callFaultOdds = chance.oneOf(0, 0.03, 0.15);
  }

  strike() {
    const kind = this.sim.chance.among(this.kinds);
    this.sim.log?.(`fault: ${kind}`);
    if (kind) this[kind]();
  }

  end() {
    const { hardware, disk, users } = this.sim;
    this.areOn = false;
    Object.assign(hardware, { toolFault: undefined, foreign: [] });
    disk.fault = undefined;
    users.signsAreUnknown = false;
    this.sim.runtime.isSilent = false;
    for (const process of hardware.living) Object.assign(process, { immortal: false, frozen: false });
  }

  /** A crash may come before a turn's commit, after it, or between any two of its effects. */
  fuse() {
    const { chance, setup, daemon } = this.sim;
    // A backlog lasts only a few turns, so crashes would seldom meet one by chance.
    if (this.areOn && daemon.state.backlog.entries.size > 0 && chance.odds(0.2)) return chance.upTo(2);
    return this.areOn && chance.odds(setup.crashOdds) ? chance.delay(8) : Infinity;
  }

  readingDelayMs() {
    const { chance, hardware } = this.sim;
    if (hardware.toolFault === "hangs") return 10_000;
    return 20 + chance.delay(this.areOn && this.slowReadings ? 9000 : 100);
  }

  releaseDelayMs() {
    return this.areOn && this.slowReleases ? this.sim.chance.delay(40_000) : 0;
  }

  /** What goes wrong with a checkpoint call, if anything. */
  ofCall() {
    const { chance } = this.sim;
    return this.areOn && chance.odds(this.callFaultOdds)
      ? chance.oneOf("fails", "fails", "hangs", "kills")
      : undefined;
  }

  /** The moments between two checkpoint calls are rare, so they get bad luck of their own. */
  betweenCalls() {
    const { chance, timeline } = this.sim;
    const kind = chance.oneOf("crash", "addForeignUse", "addForeignUse", "failReadings", "failWrites");
    if (this.kinds.includes(kind) && chance.odds(0.25))
      timeline.after(chance.delay(8000), () => this.areOn && this[kind]());
  }

  freeze() {
    this.withProcess((process) => this.forAWhile(process, "frozen", true));
  }

  crash() {
    const { sim } = this;
    if (!sim.daemon.alive) return;
    sim.log?.("the daemon is killed");
    sim.daemon.die();
    sim.timeline.after(sim.chance.delay(30_000), () => sim.startDaemon());
  }

  reboot() {
    this.crash();
    this.sim.hardware.reboot();
    this.sim.timeline.reboot();
    this.sim.users.workAtMs.clear();
  }

  failReadings() {
    this.forAWhile(this.sim.hardware, "toolFault", this.sim.chance.oneOf("fails", "hangs", "GPU-0"));
  }

  failWrites() {
    this.forAWhile(this.sim.disk, "fault", this.sim.chance.oneOf("fails", "fails", "short"));
  }

  silenceRuntime() {
    this.forAWhile(this.sim.runtime, "isSilent", true);
  }

  hideSigns() {
    this.forAWhile(this.sim.users, "signsAreUnknown", true);
  }

  refuseToDie() {
    this.withProcess((process) => this.forAWhile(process, "immortal", true));
  }

  killOutright() {
    this.withProcess((process) => this.sim.hardware.exit(process, this.sim.chance.oneOf(137, null)));
  }

  grow() {
    const { hardware, chance } = this.sim;
    this.withProcess((process) => {
      if (process.cuda !== "running") return;
      for (const uuid of [...process.uses.keys()]) hardware.take(process, uuid, chance.oneOf(1, 4) * GIB);
    });
  }

  stall() {
    const { daemon, chance } = this.sim;
    const attempt =
      daemon.alive && chance.among([...daemon.attempts.values()].filter(({ requests }) => requests.size > 0));
    if (!attempt) return;
    attempt.quarantined = attempt.process.stalled = true;
    daemon.cut(attempt);
    daemon.send({ type: "quarantined", token: attempt.token, message: "It made no progress." });
  }

  jumpClock() {
    this.sim.timeline.setWallClock(this.sim.chance.oneOf(-600_000, 600_000, -5000, 0));
  }

  /** Mostly of the attempt before one that is live now. */
  echoOldEvent() {
    const { chance, daemon } = this.sim;
    const idOf = (token) => Number(token.split("-")[1]);
    const succeeded = this.oldTokens.filter((old) =>
      [...daemon.attempts.values()].some(({ id }) => id === idOf(old)),
    );
    const token = chance.among(succeeded.length > 0 ? succeeded : this.oldTokens.slice(-5));
    const type = chance.oneOf("ready", "started", "failed", "exited", "quarantined", "gone", "survived");
    if (token)
      daemon.send({ type, token, message: "It is late.", exitCode: 1, outside: false, obstacle: "none" });
  }

  addForeignUse() {
    const { chance, hardware, timeline, setup } = this.sim;
    const { uuid } = chance.among(hardware.cards);
    const mib = Math.min(hardware.freeMib(uuid), chance.oneOf(0.5, 2, 10) * GIB);
    const use = { uuid, mib, compute: setup.exact || chance.odds(0.5) };
    hardware.foreign.push(use);
    timeline.after(chance.delay(300_000), () => {
      hardware.foreign = hardware.foreign.filter((other) => other !== use);
    });
  }

  withProcess(action) {
    const process = this.sim.chance.among(this.sim.hardware.living.filter(({ ran }) => ran));
    if (process) action(process);
  }

  forAWhile(target, key, value) {
    target[key] = value;
    this.sim.timeline.after(this.sim.chance.oneOf(50, 3000, 30_000, 120_000), () => {
      target[key] = undefined;
    });
  }
}
