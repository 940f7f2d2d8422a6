/** A folder that only one user can enter, for a socket or a key of a program that runs as them. */

import { chownSync, mkdtempSync, rmdirSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import type { User } from "./user.js";

export const [SOCKET_NAME, KEY_NAME] = ["engine.sock", "engine-key.yaml"];

/** Leaves room for a name within it, as a socket's path is limited to about 100 bytes. */
const MAX_PREFIX_BYTES = 80;

/** The path begins with `prefix`, or is in /tmp if that is too long. With no `user`, the folder is ours. */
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

/** Removes only the two known names, as the user could have put a link in the folder, or in its place. */
export function removePrivateFolder(folder: string): void {
  try {
    for (const name of [SOCKET_NAME, KEY_NAME]) rmSync(join(folder, name), { force: true });
    rmdirSync(folder);
  } catch {
    // The folder has gone, or holds files that are its user's to remove.
  }
}
