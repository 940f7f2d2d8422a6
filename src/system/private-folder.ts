/** A folder that only one user can enter, for a socket or a key of a program that runs as them. */

import { chownSync, mkdtempSync, rmdirSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import type { User } from "./user.js";

export const [SOCKET_NAME, KEY_NAME] = ["engine.sock", "engine-key.yaml"];

/** Leaves room for a name within it, as a socket's path is limited to about 100 bytes. */
const MAX_PREFIX_BYTES = 80;

/** Its path begins with `prefix`, or is in /tmp if that is too long. With no `user`, it is this process's. */
export function makePrivateFolder(
  prefix: string,
  files: Record<string, string>,
  user: User | undefined,
): string {
  const isShort = Buffer.byteLength(prefix) <= MAX_PREFIX_BYTES;
  const folder = mkdtempSync(isShort ? prefix : `/tmp/hotdesk-${basename(prefix)}`);
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text, { mode: 0o600 });
  // The folder goes last, as its user could then put links in the files' places.
  if (user)
    for (const name of [...Object.keys(files), "."]) chownSync(join(folder, name), user.uid, user.gid);
  return folder;
}

/** It removes only those two names, as its user could have a link in it, or in its place, lead anywhere. */
export function removePrivateFolder(folder: string): void {
  try {
    for (const name of [SOCKET_NAME, KEY_NAME]) rmSync(join(folder, name), { force: true });
    rmdirSync(folder);
  } catch {
    // It has gone, or its user has put more into it, which is theirs to remove.
  }
}
