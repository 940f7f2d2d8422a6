/** Finds a runtime's socket as its own CLI would. */
import { createHash } from "node:crypto";
import { constants, existsSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import type { RuntimeName } from "../../core/index.js";
import { readText } from "../../system/proc.js";
import { findProgram, mayAccess } from "../../system/programs.js";
import type { RuntimeKind } from "../runtime.js";

export interface Installation {
  name: RuntimeName;
  /** The possible addresses, the likeliest first. */
  hosts(): string[];
  /** The environment variable that names another socket. */
  variable: string;
  /** The systemd unit, and whether each user has their own. */
  unit: string;
  isPerUser: boolean;
}

export const DOCKER: Installation = {
  name: "docker",
  hosts: dockerHosts,
  variable: "DOCKER_HOST",
  unit: "docker",
  isPerUser: false,
};
export const PODMAN: Installation = {
  name: "podman",
  hosts: podmanHosts,
  variable: "CONTAINER_HOST",
  unit: "podman.socket",
  isPerUser: true,
};

/** Returns a URL if the configured host is no local socket. */
export function socketOf(installation: Installation): string {
  const candidates = installation.hosts().map((host) => host.replace(/^unix:(\/\/)?/, ""));
  return candidates.find(existsSync) ?? candidates[0] ?? "";
}

export function presenceOf(installation: Installation): ReturnType<RuntimeKind["presence"]> {
  const socket = socketOf(installation);
  if (existsSync(socket)) return mayAccess(socket, constants.W_OK) ? "usable" : "forbidden";
  return findProgram(installation.name) ? "stopped" : "absent";
}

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
