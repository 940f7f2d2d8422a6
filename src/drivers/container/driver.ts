/** Runs attempts as containers of one runtime. */
import { rm } from "node:fs/promises";
import { join } from "node:path";
import type { RuntimeName } from "../../core/index.js";
import { cgroupFor, isUnified, ownCgroups } from "../../system/cgroups.js";
import { bootId } from "../../system/proc.js";
import { pollUntil } from "../../system/time.js";
import { type JobsBudget, type Lack, NotNow, type Run, unenforced } from "../driver.js";
import {
  type Checkup,
  type Given,
  type Home,
  isMissing,
  type Listed,
  type PullProgress,
  Refusal,
  type Runtime,
  type RuntimeKind,
} from "../runtime.js";
import { type Blueprint, blueprintOf } from "./blueprint.js";
import { Connection } from "./connection.js";
import { creationOf } from "./creation.js";
import { type Facts, lacksOf, networkOf, nvidiaFixOf } from "./facts.js";
import { findImage, pullImage } from "./image.js";
import { type Installation, presenceOf } from "./installations.js";
import { containerNameOf, DAEMON_LABEL, labelsOf, readLabels } from "./labels.js";
import { Memo } from "./memo.js";
import { type Parent, parentOf } from "./parent.js";
import { ContainerRun, type Handle, LAUNCH_TIMEOUT_MS } from "./run.js";
import { isAlive } from "./state.js";

/** Podman's monitor of a container leaves its cgroup a moment after the container. */
const LINGER_MS = 5000;
const MAX_UNANSWERED = 3;

/** A runtime that speaks Docker's Engine API. */
export const engineApiRuntime = (installation: Installation): RuntimeKind => ({
  presence: () => presenceOf(installation),
  open: (home) => new ContainerDriver(installation, home),
});

class ContainerDriver implements Runtime {
  readonly connection: Connection;
  mayHaveStrays = true;
  private unanswered = 0;
  private readonly removals = new Set<Promise<void>>();
  private quota: { key: string; lack: Promise<Lack | undefined> } | undefined;

  constructor(
    installation: Installation,
    private readonly home: Home,
  ) {
    this.connection = new Connection(installation);
  }

  get name(): RuntimeName {
    return this.connection.name;
  }

  get imageFolder(): string | undefined {
    const { facts } = this.connection;
    return facts?.isLocal ? facts.folder : undefined;
  }

  get isLocal(): boolean {
    return this.connection.facts?.isLocal ?? false;
  }

  private get parent(): Parent | undefined {
    const { facts } = this.connection;
    return facts && parentOf(this.name, facts, this.home.parents, this.home.cgroupName);
  }

  async hasImage(image: string): Promise<boolean> {
    return (await findImage(this.connection, image)) !== undefined;
  }

  pull(image: string, onProgress: (progress: PullProgress) => void, signal: AbortSignal): Promise<void> {
    return pullImage(this.connection, image, onProgress, signal);
  }

  hostToBind(network: string | null): string {
    const { facts } = this.connection;
    return facts && networkOf(facts, network) !== "host" ? "0.0.0.0" : "127.0.0.1";
  }

  streamsOf({ handle }: Run): { socket: string; id: string } {
    return { socket: this.connection.api.socket, id: (JSON.parse(handle) as Handle).id };
  }

  holdTo(budget: JobsBudget): Promise<Lack | undefined> {
    const { parent } = this;
    const key = `${parent?.quota.name} ${Object.values(budget)}`;
    if (this.quota?.key !== key)
      this.quota = { key, lack: parent?.holdTo(budget) ?? Promise.resolve(undefined) };
    return this.quota.lack;
  }

  async start(token: string, launch: Given): Promise<Run> {
    try {
      await this.quota?.lack;
      const run = await this.create(token, launch);
      this.unanswered = 0;
      return run;
    } catch (error) {
      if (!isOfTheLine(error)) throw error;
      this.mayHaveStrays = true;
      if (!launch.signal?.aborted) await this.connection.check();
      // It answers all else, so to ask for ever would only hold the room.
      if (!launch.signal?.aborted && !this.connection.fault && ++this.unanswered >= MAX_UNANSWERED)
        throw new Error(`${this.name} does not answer when it is asked to make the container`);
      throw new NotNow(`${this.name} did not answer`);
    }
  }

  find(token: string, handle: string, logFile: string): Run {
    const run = this.runOf(token, JSON.parse(handle), logFile);
    run.follow();
    return run;
  }

  checkup(): Checkup | undefined {
    const { parent, connection } = this;
    const { facts } = connection;
    if (connection.fault || !facts || !parent) return undefined;
    const traits = [facts.isRootless && "rootless", !facts.isLocal && "in a virtual machine"].filter(Boolean);
    return {
      summary: `${facts.version} answers at ${connection.api.socket}${traits.length > 0 ? ` (${traits.join(", ")})` : ""}`,
      lacks: lacksOf(this.name, facts),
      quota: parent.quota,
      nvidiaFix: nvidiaFixOf(facts),
    };
  }

  async list(): Promise<Listed[]> {
    this.connection.locate();
    const filters = JSON.stringify({ label: [`${DAEMON_LABEL}=${this.home.daemon}`] });
    const rows = await this.connection.ask<{ Id: string; Image: string; State: string; Labels: unknown }[]>(
      "GET",
      "/containers/json",
      { query: { all: "1", filters } },
    );
    return rows.flatMap(({ Id: id, Image: image, State, Labels }) => {
      const labelled = readLabels(Labels);
      // Both drivers may have the same socket.
      if (labelled?.daemon !== this.home.daemon || labelled.driver !== this.name) return [];
      const handle = JSON.stringify({
        driver: this.name,
        id,
        boot: bootId(),
        limitMib: null,
      } satisfies Handle);
      const { token, tenant } = labelled;
      return { id, name: containerNameOf(token), token, handle, tenant, image, isRunning: isAlive(State) };
    });
  }

  async remove({ id }: Listed): Promise<void> {
    await this.connection.ask("DELETE", `/containers/${id}`, { query: { v: "1" } }).catch(() => undefined);
  }

  async settled(): Promise<void> {
    await Promise.all(this.removals);
  }

  private removing(removal: Promise<void>): void {
    const done = removal.catch(() => undefined).finally(() => this.removals.delete(done));
    this.removals.add(done);
  }

  private async create(token: string, launch: Given, isRepeat = false): Promise<Run> {
    const { connection, parent, name } = this;
    const { daemon, parents } = this.home;
    const { container, limits, logFile } = launch;
    const { facts } = connection;
    const image = facts && (await findImage(connection, container.image, launch.signal));
    if (!facts || !parent || !image) throw new NotNow(`the image ${container.image} is not there`);
    const sharesFiles = facts.isPodman && facts.isLocal && (facts.isRootless || process.getuid?.() === 0);
    const spool = sharesFiles && !container.client ? this.fileOf(token, "output") : undefined;
    const blueprint = blueprintOf(launch, image, facts, {
      token,
      spool,
      name: containerNameOf(token),
      labels: labelsOf({ daemon, driver: name, token, tenant: container.tenant }),
      cgroupParent: parent.nameFor(limits.parent, token),
      mostCentiCpus: parents.centiCpus,
    });
    const id = await this.send(blueprint, facts, launch.signal).catch((error) => {
      if (isRepeat || !(error instanceof Refusal && /range of CPUs/i.test(error.message))) throw error;
    });
    if (id === undefined) {
      // Its machine has been made smaller since we asked.
      await connection.readAgain();
      return this.create(token, launch, true);
    }
    const own = cgroupFor("memory", ownCgroups());
    const witness = {
      path: parent.witnessFor(limits.parent, token)?.path,
      isUnified: own ? isUnified(own) : false,
      // Docker can miss a kill that ends the container at once, but a counter that others share errs more.
      isSecond: !facts.isPodman && !parent.isWitnessOwn,
    };
    const handle: Handle = {
      ...{ driver: name, id, boot: bootId() },
      limitMib: blueprint.memoryBytes && blueprint.memoryBytes / 2 ** 20,
      ...(facts.isLocal && { witness }),
      ...(spool && { spool }),
      ...(blueprint.port !== null && { publishesPort: true }),
      ...(container.client && { client: container.client.process }),
    };
    return this.runOf(token, handle, logFile, notesOn(name, facts, launch));
  }

  private async send(blueprint: Blueprint, facts: Facts, ending: AbortSignal | undefined): Promise<string> {
    const { path, ...call } = creationOf(blueprint, facts);
    const signal = AbortSignal.any([AbortSignal.timeout(LAUNCH_TIMEOUT_MS), ...(ending ? [ending] : [])]);
    try {
      return (await this.connection.ask<{ Id: string }>("POST", path, { ...call, signal })).Id;
    } catch (error) {
      // Podman's is a package of its own.
      if (!(blueprint.init && error instanceof Refusal && /init binary/i.test(error.message))) throw error;
      return this.send({ ...blueprint, init: false }, facts, ending);
    }
  }

  private fileOf(token: string, kind: "container" | "output"): string {
    return join(this.home.folder, `${token}.${kind}`);
  }

  private runOf(token: string, handle: Handle, logFile: string, notes?: string[]): ContainerRun {
    const memo = new Memo(this.fileOf(token, "container"));
    const remove = async () => {
      await this.connection
        .ask("DELETE", `/containers/${handle.id}`, { query: { force: "1", v: "1" } })
        .catch((error) => {
          this.mayHaveStrays ||= !isMissing(error);
        });
      await rm(this.fileOf(token, "output"), { force: true });
      await pollUntil(() => this.home.parents.remove(token), { timeoutMs: LINGER_MS });
    };
    return new ContainerRun(
      token,
      handle,
      this.connection,
      { logFile, memo, remove: () => this.removing(remove()) },
      notes,
    );
  }
}

const isOfTheLine = (error: unknown): boolean =>
  /^(ABORT_ERR|ECONN\w+|EPIPE)$/.test(`${(error as NodeJS.ErrnoException).code}`) ||
  (error as NodeJS.ErrnoException).syscall === "connect";

function notesOn(runtime: string, facts: Facts, { limits }: Given): string[] {
  const { memory, swap, cpu } = lacksOf(runtime, facts);
  return [
    limits.memoryMib !== null && memory ? unenforced("memory", memory) : [],
    limits.memoryMib !== null && swap ? unenforced("use of swap", swap) : [],
    limits.centiCpus !== null && cpu ? unenforced("CPU", cpu) : [],
  ].flat();
}
