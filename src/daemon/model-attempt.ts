import { join } from "node:path";
import type { MemoryKill } from "../core/events.js";
import { describeExit, describeMemoryKill, KILLED } from "../core/format.js";
import { messageOf } from "../core/problem.js";
import type { Holder } from "../core/workload.js";
import type { Run } from "../drivers/driver.js";
import { type Additions, type Grant, HOST, PORT } from "../engines/engine.js";
import { lockFor, onSocket } from "../engines/lock.js";
import type { Recipe } from "../engines/recipe.js";
import { keepingOwnVulkanDevices } from "../hardware/vulkan.js";
import { portOf } from "../system/ports.js";
import { makePrivateFolder, removePrivateFolder } from "../system/private-folder.js";
import { nowMs, pollUntil } from "../system/time.js";
import { askerOf } from "./asking.js";
import { Attempt } from "./attempt.js";
import { Door } from "./door.js";
import { type Locked, setUpLock } from "./engine-address.js";
import { correctPreparation, emptyTempFolder, preparationOf } from "./engine-preparation.js";
import { containerFor, type Given, limitsOf } from "./environment.js";
import { reportFailure } from "./failure-report.js";
import { ownsAddress, takenAddress } from "./prepare.js";
import { awaitReady } from "./readiness.js";
import type { Teardown } from "./teardown.js";

const IDLE_WAIT_MS = 30_000;
/** For one call to sleep or to wake, which copies the weights. */
const SLEEP_TIMEOUT_MS = 120_000;

interface ModelPlan extends Teardown, Locked {
  /** Where it serves. Format 1 did not store it. */
  url?: string;
  /** Of renders that only its answers tell of. */
  receipts?: string[];
  tempFolder?: string | undefined;
}

interface Order {
  holder: Holder;
  recipe: Recipe;
  given: Given;
  grant: Grant;
  /** What holds its engine to the lease. */
  additions: Additions;
}

export class ModelAttempt extends Attempt<ModelPlan> {
  door: Door | undefined;
  private isReady = false;
  private privateFolder: string | undefined;
  private tempFolder: string | undefined;
  private logStart = this.log.end;
  private loadingSinceMs = nowMs();

  async launch(order: Order, onSpawned: (door: Door) => void): Promise<void> {
    const { recipe } = order;
    try {
      const run = await this.beforeEnd(this.start(order));
      if (!run || !this.door) return;
      this.reportExit(run, recipe.spec.name);
      onSpawned(this.door);
      await this.probe(run, this.door);
    } catch (error) {
      this.failToStart(error, `${recipe.spec.name} could not be started: ${messageOf(error)}.`);
    }
  }

  /** Goes on with what an earlier daemon left. The core stops it if `recipe` is no longer what it runs. */
  recoverAs({ name, lease }: Holder, recipe: Recipe | undefined): void {
    const { token, parts } = this;
    this.recover();
    this.privateFolder = this.plan?.privateFolder;
    this.tempFolder = this.plan?.tempFolder;
    this.logStart = 0;
    this.isReady = lease.service !== undefined;
    if (this.run) this.reportExit(this.run, name);
    else parts.loop.send({ type: "exited", token, exitCode: "unstarted" });
    if (!this.run || !this.plan?.url || !recipe) return;
    this.door = this.newDoor(new URL(this.plan.url), recipe);
    this.door.isAsleep = lease.slumber !== undefined;
    if (this.isReady && !lease.slumber && recipe.engine?.work?.submits)
      this.door.work?.resume(this.plan.receipts ?? []);
    if (this.isReady || lease.slumber) return;
    this.probe(this.run, this.door).catch((error) =>
      this.fail(`${name} could not be adopted: ${messageOf(error)}.`),
    );
  }

  async sleep(): Promise<void> {
    const { token, door, parts, ending } = this;
    const sleep = door?.recipe.engine?.sleep;
    try {
      if (!door || !sleep) throw new Error("its engine cannot");
      // SGLang crashes, and vLLM drops the work, if it is asked while it has any.
      const isIdle = async () => !door.work || (await door.work.check()) === false;
      door.isAsleep = true;
      if (!(await pollUntil(isIdle, { timeoutMs: IDLE_WAIT_MS, signal: ending.signal })))
        throw new Error("it stayed busy");
      await sleep.sleep(askerOf(door, Math.min(door.recipe.startTimeoutMs, SLEEP_TIMEOUT_MS), ending.signal));
      parts.loop.send({ type: "slept", token });
    } catch (error) {
      parts.loop.send({ type: "slept", token, failure: messageOf(error) });
    }
  }

  async wake(name: string): Promise<void> {
    const { door, run, ending } = this;
    this.logStart = this.log.end;
    this.loadingSinceMs = nowMs();
    try {
      if (!door || !run) throw new Error("it is gone");
      await door.recipe.engine?.sleep?.wake(
        askerOf(door, Math.min(door.recipe.startTimeoutMs, SLEEP_TIMEOUT_MS), ending.signal),
      );
      door.isAsleep = false;
      await this.probe(run, door);
    } catch (error) {
      this.fail(`${name} did not wake: ${messageOf(error)}.`);
    }
  }

  override dispose(): void {
    super.dispose();
    const { privateFolder, tempFolder } = this;
    if (tempFolder) this.parts.users.asService(() => emptyTempFolder(tempFolder));
    for (const folder of [privateFolder, tempFolder]) if (folder) removePrivateFolder(folder);
  }

  private newDoor(url: URL, recipe: Recipe): Door {
    const door = new Door(
      this.token,
      url,
      recipe,
      this.parts.loop,
      this.plan ?? {},
      this.parts.users.asService,
    );
    if (door.work) door.work.onReceipt = (receipts) => this.keepReceipts(receipts);
    return door;
  }

  private keepReceipts(receipts: string[]): void {
    try {
      if (this.plan) this.save({ ...this.plan, receipts });
    } catch {
      // They are only for a later daemon. This one knows of the render.
    }
  }

  private reportExit(run: Run, name: string): void {
    const { token, parts } = this;
    void run.exited.then(async (exitCode) => {
      // The report quotes its last lines.
      await run.flushed().catch(() => undefined);
      const memoryKill = this.memoryKillOf(exitCode);
      if (memoryKill)
        return this.fail(
          describeMemoryKill(name, memoryKill, "`memory`"),
          Number(exitCode ?? KILLED),
          memoryKill,
        );
      if (typeof exitCode !== "number") return parts.loop.send({ type: "exited", token, exitCode });
      const early = ` before it was ready${exitCode === 0 ? ". Its command has to stay in the foreground" : ""}`;
      this.fail(`${name} ${describeExit(exitCode)}${this.isReady ? "" : early}.`, exitCode);
    });
  }

  private async probe(run: Run, door: Door): Promise<void> {
    const readiness = await awaitReady(door, run, this.log, this.ending.signal);
    if (!readiness.ready) return this.fail(`${door.recipe.spec.name} ${readiness.cause}.`);
    this.isReady = true;
    this.parts.metrics.noteLoad(door.recipe.spec.name, nowMs() - this.loadingSinceMs);
    this.parts.loop.send({ type: "ready", token: this.token, outside: readiness.outside });
  }

  private async start({ holder, recipe, given, grant, additions: limits }: Order): Promise<Run | undefined> {
    const { spec, cwd, stopArgv, container } = recipe;
    const { users, drivers } = this.parts;
    const inherited = container ? {} : users.inherited;
    // A command that its owner wrote may be meant to be reached on its own port.
    const lock =
      users.isSystem || !recipe.isWritten
        ? lockFor(recipe, { inherited, sharesFiles: drivers.sharesFilesWith(container) })
        : undefined;
    const port = spec.address === null && lock?.by !== "socket" ? await this.takePort() : undefined;
    const withPort = (text: string) => text.replaceAll(PORT, `${port}`);
    const url = new URL(lock?.by === "socket" ? "http://localhost" : withPort(recipe.proxy));
    if (spec.address !== null && (await takenAddress(recipe, url)))
      throw new Error(`something else already listens on ${url.host}`);

    const host = recipe.isWritten ? HOST : drivers.hostToBind(container);
    const filled = (word: string) =>
      withPort(word === HOST || word === `${HOST}:${PORT}` ? word.replace(HOST, host) : word);
    const folderPrefix = join(drivers.folder, `${this.token}.`);
    const { locked, ...ofLock } = setUpLock(lock, folderPrefix, users.service);
    const { socket, privateFolder } = locked;
    this.privateFolder = privateFolder;
    const prepared = users.asService(() => preparationOf(recipe, inherited, grant));
    const additions = {
      args: [...(limits.args ?? []), ...(prepared.args ?? [])],
      env: { ...limits.env, ...prepared.env },
    };
    if (prepared.tempFolderFlag) {
      this.tempFolder = makePrivateFolder(folderPrefix, {}, users.service);
      additions.args.push(prepared.tempFolderFlag, this.tempFolder);
    }
    const mounts = privateFolder ? [{ source: privateFolder, target: privateFolder, readOnly: false }] : [];
    const env = {
      ...Object.fromEntries(Object.entries(additions.env).filter(([key]) => !(key in inherited))),
      ...Object.fromEntries(Object.entries(recipe.env).map(([key, value]) => [key, filled(value)])),
      ...keepingOwnVulkanDevices(given.variables, inherited),
      ...ofLock.env,
    };
    // Weights that sleep in host memory would pass any limit that fits the model awake.
    const stated = container
      ? { memory: spec.claim.memoryMib !== null && !spec.sleep, cpus: true }
      : undefined;
    const run = await this.spawn(
      {
        argv: [
          ...(socket ? onSocket(recipe, socket) : recipe.argv).map(filled),
          ...additions.args,
          ...(ofLock.args ?? []),
        ],
        env: { ...inherited, ...env },
        cwd,
        user: users.service,
        limits: limitsOf(holder, stated),
        container:
          container &&
          containerFor(
            holder,
            { ...container, mounts: [...container.mounts, ...mounts] },
            {
              cards: given.cards,
              port: socket ? null : portOf(url),
              client: null,
              isConfined: false,
            },
          ),
      },
      {
        url: url.href,
        ...locked,
        tempFolder: this.tempFolder,
        stop: stopArgv && { argv: stopArgv.map(withPort), env, cwd },
        signals: ["SIGTERM"],
        address: spec.mayRunOutside && ownsAddress(recipe, url) ? url.origin : null,
      },
    );
    if (run) this.door = this.newDoor(url, recipe);
    return run;
  }

  private fail(cause: string, exitCode?: number, memoryKill?: MemoryKill): void {
    if (this.ending.signal.aborted) return;
    const tailOf = (bytes: number) => this.log.tail(this.logStart, bytes);
    const recipe = this.door?.recipe;
    const stage = this.isReady ? "serving" : "loading";
    const { retry, ...report } = reportFailure(cause, tailOf, recipe, stage, this.parts.users.isSystem);
    if (recipe && retry?.args) correctPreparation(recipe, retry.args);
    this.parts.loop.send({
      type: "failed",
      token: this.token,
      ...report,
      ...(retry && !memoryKill && { isRetryable: true }),
      ...(exitCode !== undefined && { exitCode }),
      ...(memoryKill && { memoryKill, outOfMemory: undefined }),
    });
  }
}
