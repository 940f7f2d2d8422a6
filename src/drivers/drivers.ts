/** The drivers of one state folder. */
import { createHash } from "node:crypto";
import { mkdirSync, readdirSync, rmSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { type ContainerOptions, RUNTIMES, type RuntimeName } from "../core/index.js";
import { removePrivateFolder } from "../system/private-folder.js";
import { readValue } from "../system/proc.js";
import { sleep } from "../system/time.js";
import { CgroupParents } from "./cgroups/parents.js";
import type { Driver, Launch, Run } from "./driver.js";
import { ProcessDriver } from "./process/driver.js";
import type { Runtime } from "./runtime.js";
import { RUNTIME_KINDS } from "./runtimes.js";

export { isStandbyShell } from "./process/standby.js";

/** The next daemon finds any container that is left after this time by its labels. */
const REMOVAL_WAIT_MS = 5000;

const digest = (text: string): string => createHash("sha256").update(text).digest("hex").slice(0, 12);

export interface StoredAttempt {
  token: string;
  handle: string | null;
}

/** What an attempt's files and cgroups may be named after. */
export const namesOf = ({ token, handle }: StoredAttempt): string[] => [
  token,
  JSON.parse(handle ?? "{}").standby ?? token,
];

export class Drivers implements Driver {
  readonly parents: CgroupParents;
  readonly process: ProcessDriver;
  readonly runtimes: Record<RuntimeName, Runtime>;
  /** Keeps files for the attempts that are under way, each named after its token or its wrapper. */
  readonly folder: string;

  /** `parents` is for a caller that only looks, and must leave a daemon's cgroups alone. */
  constructor(home: string, parents?: CgroupParents) {
    this.folder = join(home, "attempts");
    this.parents = parents ?? new CgroupParents(cgroupNameOf(home));
    this.process = new ProcessDriver(this.folder, this.parents);
    // The label has to survive the loss of the folder, and to tell two machines apart that share a runtime.
    const daemon = digest(`${readValue("/etc/machine-id") || hostname()} ${home}`);
    const own = { daemon, folder: this.folder, cgroupName: cgroupNameOf(home), parents: this.parents };
    this.runtimes = Object.fromEntries(
      RUNTIMES.map((name) => [name, RUNTIME_KINDS[name].open(own)]),
    ) as Drivers["runtimes"];
  }

  start(token: string, launch: Launch): Promise<Run> {
    const { container } = launch;
    return container
      ? this.runtimes[container.driver].start(token, { ...launch, container })
      : this.process.start(token, launch);
  }

  find(token: string, handle: string, logFile: string): Run {
    const { driver }: { driver?: RuntimeName } = JSON.parse(handle);
    return driver ? this.runtimes[driver].find(token, handle, logFile) : this.process.find(token, handle);
  }

  async checkRuntimes(): Promise<void> {
    await Promise.all(Object.values(this.runtimes).map(({ connection }) => connection.readAgain()));
  }

  hostToBind(container: ContainerOptions | undefined): string {
    return container ? this.runtimes[container.driver].hostToBind(container.network) : "127.0.0.1";
  }

  /** Whether a workload can use a folder, and a socket in it, that only the workload's user can enter. */
  sharesFilesWith(container: ContainerOptions | undefined): boolean {
    return !container || (container.user === null && this.runtimes[container.driver].isLocal);
  }

  async close(): Promise<void> {
    const waited = new AbortController();
    const removals = Promise.all(Object.values(this.runtimes).map((runtime) => runtime.settled()));
    const standbys = this.process.standbys.close();
    await Promise.race([Promise.all([removals, standbys]), sleep(REMOVAL_WAIT_MS, waited.signal)]);
    waited.abort();
    this.parents.close();
  }

  /** Removes the files and cgroups of all attempts but these. */
  sweep(attempts: StoredAttempt[]): void {
    const inUse = attempts.flatMap(namesOf);
    const isOver = (name: string) => !inUse.some((used) => name === used || name.startsWith(`${used}.`));
    mkdirSync(this.folder, { recursive: true, mode: 0o700 });
    for (const entry of readdirSync(this.folder, { withFileTypes: true }).filter(({ name }) => isOver(name)))
      if (entry.isDirectory()) removePrivateFolder(join(this.folder, entry.name));
      else rmSync(join(this.folder, entry.name), { force: true });
    this.parents.sweep(isOver);
  }
}

export const cgroupNameOf = (home: string): string => `hotdesk-${digest(home)}`;
