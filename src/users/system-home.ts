/** Makes a state folder fit for a system-wide daemon, and keeps a personal one out of it. */
import { chmodSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fail } from "../common/problem.js";
import { SETPRIV } from "../drivers/launcher.js";
import { isSystemHome, systemMarkOf } from "../system/home.js";
import { findProgram, SYSTEM_PATH } from "../system/programs.js";
import { requireRootOwned } from "./trust.js";

export function checkHome(home: string, isSystem: boolean): void {
  if (!isSystem && isSystemHome(home))
    fail(
      "cannot_start",
      `A system-wide daemon is installed in ${home}, and a second daemon would hand out the same GPUs.`,
      "Use that one: see `systemctl status hotdesk`. Root starts it with `hotdesk serve --system`.",
    );
  if (!isSystem) return;
  if (process.platform !== "linux" || process.getuid?.() !== 0)
    fail(
      "cannot_start",
      "A system-wide daemon has to run as root, on Linux.",
      "Use sudo, or leave out --system.",
    );
  if (!findProgram(SETPRIV, SYSTEM_PATH))
    fail("cannot_start", `There is no ${SETPRIV} to start users' work with.`, "Install util-linux.");
  // Whoever could write to the database could have any command run as root.
  const inside = [
    "hotdesk.db",
    "hotdesk.db-wal",
    "hotdesk.db-shm",
    "daemon.lock",
    "notify.secret",
    "system-wide",
    "attempts",
    "logs/daemon.log",
    "logs/models",
    "logs/tasks",
  ];
  for (const part of ["", ...inside])
    requireRootOwned(
      "state folder",
      join(home, part),
      "Use a new folder, in a place that only root can write to.",
    );
  mkdirSync(home, { recursive: true, mode: 0o700 });
}

/** Once the daemon is sure to start, lets users reach the socket and their own exit files, and no more. */
export function openHome(home: string): void {
  const note = "While this file is here, `hotdesk` starts no personal daemon.\n";
  writeFileSync(systemMarkOf(home), note, { mode: 0o644 });
  for (const folder of [home, join(home, "attempts")]) chmodSync(folder, 0o711);
}
