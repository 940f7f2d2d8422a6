/** Copies what a container prints from its runtime into its log, and goes on from there after a restart. */
import { appendFileSync } from "node:fs";
import { framesOf } from "./api.js";
import type { Connection } from "./connection.js";

/** Podman stamps output by the second, so a place in it is a second and a count of pieces. */
export interface Cursor {
  second: number;
  pieces: number;
}

export interface Copying {
  id: string;
  logFile: string;
  cursor: Cursor;
  onAdvance(): void;
}

/** Moves `cursor` as it goes. With `follow`, until the container ends or `signal` aborts. */
export async function copyOutput(
  { api }: Connection,
  { id, logFile, cursor, onAdvance }: Copying,
  follow: boolean,
  signal: AbortSignal,
): Promise<void> {
  const from = { ...cursor };
  // A second early, as Podman leaves out what is stamped exactly then.
  const since = `${Math.max(0, from.second - 1)}`;
  const query = { stdout: "1", stderr: "1", timestamps: "1", since, follow: follow ? "1" : "0" };
  const response = await api.open("GET", `/containers/${id}/logs`, { query, signal });
  let isPast = from.second === 0;
  for await (const frames of framesOf(response)) {
    const fresh: Buffer[] = [];
    for (const { data } of frames) {
      const textStart = data.indexOf(" ") + 1;
      const second = Math.floor(Date.parse(data.toString("latin1", 0, textStart - 1)) / 1000);
      isPast ||= second > from.second || (second === from.second && from.pieces-- <= 0);
      if (!isPast) continue;
      if (second > cursor.second) Object.assign(cursor, { second, pieces: 0 });
      if (second === cursor.second) cursor.pieces += 1;
      fresh.push(data.subarray(textStart));
    }
    if (fresh.length === 0) continue;
    try {
      appendFileSync(logFile, Buffer.concat(fresh), { mode: 0o600 });
    } catch {
      // A full disk loses output, as it does a process's.
    }
    onAdvance();
  }
}
