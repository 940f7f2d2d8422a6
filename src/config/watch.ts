import { statSync } from "node:fs";

const PERIOD_MS = 250;

function stampOf(path: string): string {
  try {
    const { ino, size, mtimeMs, ctimeMs } = statSync(path);
    return size === 0 ? "" : `${ino}/${size}/${mtimeMs}/${ctimeMs}`;
  } catch {
    return "";
  }
}

/**
 * Calls `onChange` once the file and the folders have stopped changing. Editors empty or remove the file before they
 * write it, and that must not read as "no models". Polling follows links and network mounts too.
 */
export function watchConfig(
  file: () => string | undefined,
  folders: () => string[],
  onChange: () => void,
): () => void {
  const look = () => {
    const path = file();
    const stamp = path && stampOf(path);
    return { fileStamp: stamp, all: [stamp, ...folders().map(stampOf)].join() };
  };
  let applied = look();
  let last = applied;
  const timer = setInterval(() => {
    const seen = look();
    const isBeingWritten = seen.fileStamp === "" && Boolean(applied.fileStamp);
    if (!isBeingWritten && seen.all === last.all && seen.all !== applied.all) {
      applied = seen;
      onChange();
    }
    last = seen;
  }, PERIOD_MS);
  return () => clearInterval(timer);
}
