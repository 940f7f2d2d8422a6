import type { Problem } from "../../common/problem.js";
import { type Container, imageKeyOf } from "../state/containers.js";
import { modelOf, type State } from "../state/state.js";
import type { Task } from "../state/task.js";
import type { Workload } from "../state/workload.js";

type ContainerUser = Pick<Workload, "kind" | "name"> & {
  task?: Pick<Task, "needs" | "container"> | undefined;
};

/** The workload's own container, and those of the models that would be launched with it. */
export function containersOf(state: State, workload: ContainerUser): Container[] {
  const { task } = workload;
  if (task?.needs.length === 0) return task.container ? [task.container] : [];
  const models = task ? task.needs.map((name) => state.models.get(name)) : [modelOf(state, workload)];
  return [task?.container, ...models.map((model) => model?.spec.container)].flatMap((one) => one ?? []);
}

/** The fault of a container runtime that the workload needs. */
export function runtimeFaultOf(state: State, workload: ContainerUser): Problem | undefined {
  const containers = state.runtimes.size > 0 ? containersOf(state, workload) : [];
  return containers.map(({ driver }) => state.runtimes.get(driver)?.fault).find(Boolean) ?? undefined;
}

/** The progress of the image pull that the workload waits for. */
export function pullOf(state: State, workload: Workload): string | undefined {
  return containersOf(state, workload).flatMap(
    (container) => state.pulls.get(imageKeyOf(container)) ?? [],
  )[0];
}
