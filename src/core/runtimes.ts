/** What the core knows of container runtimes: whether they answer, how large they are, and what they pull. */
import type { Problem } from "../common/problem.js";
import { modelOf, type State } from "./state.js";
import type { Step } from "./step.js";
import type { Task, Workload } from "./workload.js";

export const RUNTIMES = ["docker", "podman"] as const;
export type RuntimeName = (typeof RUNTIMES)[number];
export const DRIVERS = ["process", ...RUNTIMES] as const;

export interface Container {
  driver: RuntimeName;
  image: string;
}

export interface Mount {
  source: string;
  target: string;
  readOnly: boolean;
}

/** What a user can say of a container. It is stored as it is. `null` is the default. */
export interface ContainerOptions extends Container {
  mounts: Mount[];
  workdir: string | null;
  shmMib: number | null;
  user: string | null;
  /** An empty one clears the image's. */
  entrypoint: string | null;
  network: string | null;
}

/** Of a runtime that is in use. */
export interface RuntimeReading {
  fault: Problem | null;
  /** What its containers may have together. `Infinity` until it has said. */
  memoryMib: number;
  centiCpus: number;
}

type ContainerUser = Pick<Workload, "kind" | "name"> & { task?: Pick<Task, "needs" | "container"> };

export const imageKeyOf = ({ driver, image }: Container): string => `${driver} ${image}`;

/** Its own, and those of the models that would be launched with it. */
export function containersOf(state: State, workload: ContainerUser): Container[] {
  const { task } = workload;
  if (task?.needs.length === 0) return task.container ? [task.container] : [];
  const models = task ? task.needs.map((name) => state.models.get(name)) : [modelOf(state, workload)];
  return [task?.container, ...models.map((model) => model?.spec.container)].flatMap((one) => one ?? []);
}

/** Why it cannot be launched now. No one is evicted for it meanwhile. */
export function runtimeFaultOf(state: State, workload: ContainerUser): Problem | undefined {
  const containers = state.runtimes.size > 0 ? containersOf(state, workload) : [];
  return containers.map(({ driver }) => state.runtimes.get(driver)?.fault).find(Boolean) ?? undefined;
}

/** How far the pull that it waits for has come. */
export function pullOf(state: State, workload: Workload): string | undefined {
  return containersOf(state, workload).flatMap(
    (container) => state.pulls.get(imageKeyOf(container)) ?? [],
  )[0];
}

export function notePull(step: Step, container: Container, progress: string | null): void {
  const { state } = step;
  const key = imageKeyOf(container);
  if (progress === null) state.pulls.delete(key);
  else state.pulls.set(key, progress);
  for (const waiter of state.lanes.heads()) {
    if (waiter.queue.prepared || !containersOf(state, waiter).some((one) => imageKeyOf(one) === key))
      continue;
    // A download is no wait for room.
    for (const caller of modelOf(state, waiter)?.callers ?? []) caller.sinceMs = step.nowMs;
    if (progress !== null) step.report("waiting", waiter, progress);
  }
}
