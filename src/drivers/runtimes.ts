import { RUNTIMES, type RuntimeName } from "../core/index.js";
import { engineApiRuntime } from "./container/driver.js";
import { DOCKER, PODMAN } from "./container/installations.js";
import type { RuntimeKind } from "./runtime.js";

export const RUNTIME_KINDS: Record<RuntimeName, RuntimeKind> = {
  docker: engineApiRuntime(DOCKER),
  podman: engineApiRuntime(PODMAN),
};

const runtimesThatAre = (presence: ReturnType<RuntimeKind["presence"]>): RuntimeName[] =>
  RUNTIMES.filter((name) => RUNTIME_KINDS[name].presence() === presence);

export const usableRuntimes = (): RuntimeName[] => runtimesThatAre("usable");

export const defaultRuntime = (): RuntimeName =>
  usableRuntimes()[0] ?? runtimesThatAre("forbidden")[0] ?? runtimesThatAre("stopped")[0] ?? "docker";
