import { openSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";

export function expandHome(path: string): string {
  return path === "~" || path.startsWith("~/") ? join(homedir(), path.slice(1)) : path;
}

export function stateFolder(): string {
  const { HOTDESK_HOME, XDG_STATE_HOME } = process.env;
  if (HOTDESK_HOME) return resolve(expandHome(HOTDESK_HOME));
  return join(XDG_STATE_HOME || join(homedir(), ".local", "state"), "hotdesk");
}

const SOCKET = "control.sock";
const MAX_SOCKET_PATH_BYTES = 100;

/** A socket's path is limited to about 100 bytes. A longer folder is reached through a descriptor. */
export function controlSocket(home: string): string {
  const path = join(home, SOCKET);
  if (Buffer.byteLength(path) <= MAX_SOCKET_PATH_BYTES || process.platform !== "linux") return path;
  return `/proc/self/fd/${openSync(home, "r")}/${SOCKET}`;
}
