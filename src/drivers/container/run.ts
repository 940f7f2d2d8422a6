/** One container, from its creation until its runtime confirms that it has ended. */
import { renameSync, rmSync, writeFileSync } from "node:fs";
import type { Exit, MemoryKill } from "../../core/events.js";
import { KILLED } from "../../core/format.js";
import type { RuntimeName } from "../../core/runtimes.js";
import { bootId, type Identity, isAlive, readText, terminalReadAtMs } from "../../system/proc.js";
import { sleep } from "../../system/time.js";
import { Cgroup } from "../cgroups/cgroup.js";
import type { Run, Usage } from "../driver.js";
import { MemoryKills } from "../memory-kills.js";
import { Tree } from "../tree.js";
import { exitAfterReboot, TreeWatch } from "../watch.js";
import { isMissing, Refusal } from "./api.js";
import type { Connection } from "./connection.js";
import { type Cursor, copyOutput } from "./output.js";
import { reportedUsage, type Sighting, sight } from "./sighting.js";
import { killsSeenBy, mayHaveFilled } from "./witness.js";

const RETRY_MS = 250;
const SAMPLE_MS = 1000;
/** For the last of its output, once it has ended. */
const DRAIN_MS = 30_000;

export interface Handle {
  driver: RuntimeName;
  id: string;
  boot: string;
  limitMib: number | null;
  /** Set where the runtime's own word on a kill for memory cannot be relied on. */
  witness?: { path: string | undefined; isUnified: boolean };
  /** Takes its streams, in place of a log. */
  client?: Identity;
}

/** What is learned while it runs, kept in a file for a later daemon. */
interface Memo {
  cursor: Cursor;
  sighting?: Sighting;
  /** The witness's count when it was last seen alive. */
  killsBefore?: number;
}

interface ContainerState {
  Status: string;
  Pid: number;
  ExitCode: number;
  OOMKilled: boolean;
}

export interface Belongings {
  logFile: string;
  memoFile: string;
  /** Called once the container has been removed. */
  onRemoved(): void;
}

export class ContainerRun implements Run {
  readonly handle: string;
  readonly exited: Promise<Exit>;
  isHidden = false;
  private settle: (exit: Exit) => void = () => undefined;
  private readonly memo: Memo;
  private readonly kills = new MemoryKills();
  private watch: TreeWatch | undefined;
  private reported: Usage | null = null;
  private starting: Promise<unknown> = Promise.resolve();
  private isFollowed = false;
  private isToEnd = false;
  private isKilling = false;
  private hasEnded = false;

  constructor(
    private readonly token: string,
    private readonly stored: Handle,
    private readonly connection: Connection,
    private readonly belongings: Belongings,
    readonly notes: readonly string[] = [],
  ) {
    this.handle = JSON.stringify(stored);
    this.exited = new Promise((resolve) => (this.settle = resolve));
    this.memo = JSON.parse(readText(belongings.memoFile) || '{"cursor": {"second": 0, "pieces": 0}}');
    if (this.memo.sighting) this.watchAt(this.memo.sighting);
  }

  async release(): Promise<void> {
    this.sampleKills();
    const start = async () => {
      await this.connection.ask("POST", `${this.path}/start`);
      this.locate(await this.inspect());
    };
    const starting = start();
    this.starting = starting.catch(() => undefined);
    // With no answer it may have started all the same. Following it finds out.
    await starting.catch((error) => {
      if (error instanceof Refusal) throw error;
    });
    this.follow();
  }

  /** Until it has ended, however often its runtime goes away meanwhile. */
  follow(): void {
    if (this.isFollowed) return;
    this.isFollowed = true;
    const sampler = setInterval(() => this.sampleKills(), SAMPLE_MS).unref();
    void (async () => {
      await this.starting;
      let exit: Exit | undefined;
      for (;;) {
        exit = await this.look().catch((error) => this.despite(error));
        if (exit !== undefined) break;
        await sleep(RETRY_MS);
      }
      clearInterval(sampler);
      this.hasEnded = true;
      this.settle(exit);
    })();
  }

  check(): void {}

  pids(): number[] {
    return this.watch?.pids() ?? [];
  }

  include(): void {}

  mainPid(): number | undefined {
    return this.pids().length > 0 ? this.memo.sighting?.root.pid : undefined;
  }

  usage(): Usage | null {
    if (!this.isHidden) return this.watch?.usage() ?? null;
    reportedUsage(this.connection, this.stored.id).then(
      (usage) => (this.reported = usage),
      () => (this.reported = null),
    );
    return this.reported;
  }

  inputAtMs(): number | null {
    const { client } = this.stored;
    return (client && isAlive(client) ? terminalReadAtMs(client.pid) : undefined) ?? null;
  }

  listensAt(url: URL): boolean | null {
    // A published port is the runtime's own.
    return this.watch?.sharesNetwork ? this.watch.listensAt(url) : null;
  }

  memoryKill(): MemoryKill | undefined {
    return this.kills.areRecent ? { limitMib: this.stored.limitMib } : undefined;
  }

  terminate(signals: readonly NodeJS.Signals[]): void {
    for (const signal of signals) void this.signal(signal);
  }

  kill(): void {
    if (this.isKilling) return;
    this.isKilling = true;
    void this.signal("SIGKILL").then(() => (this.isKilling = false));
  }

  remains(): string | undefined {
    const { fault, name } = this.connection;
    if (this.hasEnded && this.pids().length === 0) return undefined;
    return fault
      ? fault.message.replace(/\.$/, "")
      : `${name} has not ended the container ${this.stored.id.slice(0, 12)}`;
  }

  /** Only now that its end is stored: until then the container is the one record of its exit code. */
  dispose(): void {
    const { memoFile, onRemoved } = this.belongings;
    rmSync(memoFile, { force: true });
    // One that stays is found by its labels when the runtime is next surveyed.
    this.connection.ask("DELETE", this.path, { query: { force: "1", v: "1" } }).then(onRemoved, onRemoved);
  }

  private get path(): string {
    return `/containers/${this.stored.id}`;
  }

  private async inspect(): Promise<ContainerState> {
    return (await this.connection.ask<{ State: ContainerState }>("GET", `${this.path}/json`)).State;
  }

  private async signal(signal: NodeJS.Signals): Promise<void> {
    this.isToEnd = true;
    this.follow();
    await this.starting;
    if (this.hasEnded) return;
    await this.connection.ask("POST", `${this.path}/kill`, { query: { signal } }).catch(() => undefined);
  }

  /** Resolves to its exit, or to nothing if it has to be looked at again. */
  private async look(): Promise<Exit | undefined> {
    let state = await this.inspect();
    if (/^(created|configured|initialized)$/.test(state.Status)) {
      // Without force this fails if a start has come in between, and after it none can.
      await this.connection.ask("DELETE", this.path, { query: { v: "1" } });
      return "unstarted";
    }
    if (!isOver(state)) {
      this.locate(state);
      await this.untilOver();
      state = await this.inspect();
      if (!isOver(state)) return undefined;
    }
    await this.copyOutput(false, AbortSignal.timeout(DRAIN_MS));
    if (state.OOMKilled || (state.ExitCode === KILLED && this.wasSeenKilled())) this.kills.sample(1);
    return this.isOfThisBoot
      ? state.ExitCode
      : exitAfterReboot(state.ExitCode === 255 ? null : state.ExitCode);
  }

  private async untilOver(): Promise<void> {
    const over = new AbortController();
    const copying = (async () => {
      while (!over.signal.aborted) {
        await this.copyOutput(true, over.signal);
        await sleep(SAMPLE_MS, over.signal);
      }
    })();
    await this.connection.ask("POST", `${this.path}/wait`).finally(() => {
      over.abort();
      return copying;
    });
  }

  /** A runtime that does not answer confirms nothing. For one that is to end, the kernel's word will do. */
  private despite(error: unknown): Exit | undefined {
    const isDead = !this.isOfThisBoot || (this.watch !== undefined && this.pids().length === 0);
    if (!isMissing(error) && !(this.isToEnd && isDead)) return undefined;
    return this.isOfThisBoot ? null : "rebooted";
  }

  private get isOfThisBoot(): boolean {
    return this.stored.boot === bootId();
  }

  private async copyOutput(follow: boolean, signal: AbortSignal): Promise<void> {
    const { id, client } = this.stored;
    if (client) return;
    const copying = {
      id,
      logFile: this.belongings.logFile,
      cursor: this.memo.cursor,
      onAdvance: () => this.save(),
    };
    await copyOutput(this.connection, copying, follow, signal).catch(() => undefined);
  }

  private locate(state: ContainerState): void {
    if (isOver(state) || this.watch) return;
    const sighting = sight(state.Pid, this.stored.id, this.token);
    this.isHidden = !sighting;
    if (!sighting) return;
    this.memo.sighting = sighting;
    this.watchAt(sighting);
    this.save();
  }

  private watchAt({ root, cgroup }: Sighting): void {
    this.watch = new TreeWatch(
      new Tree(this.token, root, cgroup ? new Cgroup(cgroup) : undefined, false),
      null,
    );
  }

  private get witnessed(): number | undefined {
    const { witness } = this.stored;
    return witness && killsSeenBy(witness.path ? new Cgroup(witness.path) : undefined, witness.isUnified);
  }

  private sampleKills(): void {
    const { sighting, killsBefore } = this.memo;
    try {
      // In this order, so that a kill between the two is not taken for an old one.
      const witnessed = this.witnessed;
      const own = sighting?.memory ? new Cgroup(sighting.memory).memoryKills() : undefined;
      this.kills.sample(own);
      if (
        witnessed === undefined ||
        witnessed === killsBefore ||
        (own === undefined && killsBefore !== undefined)
      )
        return;
      this.memo.killsBefore = witnessed;
      this.save();
    } catch {
      // We are out of descriptors. The next sample will do.
    }
  }

  private wasSeenKilled(): boolean {
    const { witness, limitMib } = this.stored;
    const hasRisen = (this.witnessed ?? 0) > (this.memo.killsBefore ?? Infinity);
    return hasRisen && mayHaveFilled(witness?.path ? new Cgroup(witness.path) : undefined, limitMib);
  }

  private save(): void {
    const { memoFile } = this.belongings;
    try {
      writeFileSync(`${memoFile}.new`, JSON.stringify(this.memo), { mode: 0o600 });
      renameSync(`${memoFile}.new`, memoFile);
    } catch {
      // It is only for a later daemon, which would copy some output twice.
    }
  }
}

const isOver = ({ Status }: ContainerState): boolean => /^(exited|stopped|dead)$/.test(Status);
