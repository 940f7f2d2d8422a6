/** Where a runtime listens, as its own command would find it. */
import { createHash } from "node:crypto";
import { constants, existsSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { RUNTIMES, type RuntimeName } from "../../core/runtimes.js";
import { readText } from "../../system/proc.js";
import { findProgram, mayAccess } from "../../system/programs.js";

interface Installation {
  /** Where it may listen, the likeliest first. */
  hosts(): string[];
  /** Names another socket. */
  variable: string;
  /** systemd's, and whether each user has their own. */
  unit: string;
  isPerUser: boolean;
}

export const INSTALLATIONS: Record<RuntimeName, Installation> = {
  docker: { hosts: dockerHosts, variable: "DOCKER_HOST", unit: "docker", isPerUser: false },
  podman: { hosts: podmanHosts, variable: "CONTAINER_HOST", unit: "podman.socket", isPerUser: true },
};

/** A URL, if one was named that is no socket on this machine. */
export function socketOf(runtime: RuntimeName): string {
  const candidates = INSTALLATIONS[runtime].hosts().map((host) => host.replace(/^unix:(\/\/)?/, ""));
  return candidates.find(existsSync) ?? candidates[0] ?? "";
}

/** The first that this user can reach, or else the first that seems to be installed. */
export function defaultRuntime(): RuntimeName {
  const signs = [
    (runtime: RuntimeName) => isWritable(socketOf(runtime)),
    (runtime: RuntimeName) => existsSync(socketOf(runtime)),
    (runtime: RuntimeName) => findProgram(runtime) !== undefined,
  ];
  return signs.flatMap((sign) => RUNTIMES.filter(sign))[0] ?? "docker";
}

export const presentRuntimes = (): RuntimeName[] =>
  RUNTIMES.filter((runtime) => isWritable(socketOf(runtime)));

function dockerHosts(): string[] {
  const named = process.env.DOCKER_HOST || contextHost();
  return named ? [named] : ["/var/run/docker.sock", join(runtimeFolder(), "docker.sock")];
}

function podmanHosts(): string[] {
  const { CONTAINER_HOST, DOCKER_HOST } = process.env;
  if (CONTAINER_HOST) return [CONTAINER_HOST];
  if (DOCKER_HOST && /podman[^/]*\.sock$/.test(DOCKER_HOST)) return [DOCKER_HOST];
  return [join(process.getuid?.() === 0 ? "/run" : runtimeFolder(), "podman", "podman.sock")];
}

const runtimeFolder = (): string => process.env.XDG_RUNTIME_DIR || `/run/user/${process.getuid?.()}`;

/** Docker Desktop, Colima and rootless Docker each make a context, and select it. */
function contextHost(): string | undefined {
  const folder = process.env.DOCKER_CONFIG || join(homedir(), ".docker");
  const field = (file: string, key: string) =>
    readText(join(folder, file))?.match(new RegExp(`"${key}"\\s*:\\s*"([^"]+)"`))?.[1];
  const context = process.env.DOCKER_CONTEXT || field("config.json", "currentContext");
  const hash = context && createHash("sha256").update(context).digest("hex");
  return hash ? field(join("contexts", "meta", hash, "meta.json"), "Host") : undefined;
}

const isWritable = (path: string): boolean => mayAccess(path, constants.W_OK);
