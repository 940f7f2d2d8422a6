import { existsSync, openSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";

export function expandHome(path: string, home = homedir()): string {
  return path === "~" || path.startsWith("~/") ? join(home, path.slice(1)) : path;
}

export const SYSTEM_HOME = "/var/lib/hotdesk";

/** A system-wide daemon leaves this file in its folder, and from then on counts as installed. */
export const systemMarkOf = (home: string): string => join(home, "system-wide");

export const isSystemHome = (home: string): boolean => existsSync(systemMarkOf(home));

export function stateFolder(isSystem = isSystemHome(SYSTEM_HOME)): string {
  const { HOTDESK_HOME, XDG_STATE_HOME } = process.env;
  if (HOTDESK_HOME) return resolve(expandHome(HOTDESK_HOME));
  return isSystem ? SYSTEM_HOME : join(XDG_STATE_HOME || join(homedir(), ".local", "state"), "hotdesk");
}

/** Opens a folder without the right to list it. */
const O_PATH = 0o10000000;
const SOCKET = "control.sock";
const MAX_SOCKET_PATH_BYTES = 100;

/** A socket's path is limited to about 100 bytes. A longer folder is reached through a descriptor. */
export function controlSocket(home: string): string {
  const path = join(home, SOCKET);
  if (Buffer.byteLength(path) <= MAX_SOCKET_PATH_BYTES || process.platform !== "linux") return path;
  return `/proc/self/fd/${openSync(home, O_PATH)}/${SOCKET}`;
}

/** The limit on a request to the control API. */
export const MAX_BODY_BYTES = 2 ** 20;
