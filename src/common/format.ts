export function formatMib(mib: number): string {
  if (mib < 1024) return `${Math.round(mib)} MiB`;
  return `${Number((mib / 1024).toFixed(1))} GiB`;
}

export const formatBytes = (bytes: number): string =>
  bytes < 2 ** 20 ? `${Math.ceil(bytes / 1024)} KiB` : formatMib(bytes / 2 ** 20);

const UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
] as const;

/** The two largest units, in the form that the config accepts: `1h30m`. */
export function formatDuration(ms: number): string {
  if (ms < 999.5) return `${Math.max(0, Math.round(ms))}ms`;
  const seconds = Math.round(ms / 1000);
  const first = UNITS.findIndex(([, size]) => seconds >= size);
  let rest = seconds;
  let text = "";
  for (const [unit, size] of UNITS.slice(first, first + 2)) {
    if (rest >= size) text += `${Math.floor(rest / size)}${unit}`;
    rest %= size;
  }
  return text;
}

const SIGNALS: Record<number, string> = {
  1: "HUP",
  2: "INT",
  3: "QUIT",
  6: "ABRT",
  9: "KILL",
  11: "SEGV",
  13: "PIPE",
  15: "TERM",
};

/** A shell reports death by a signal as 128 and its number. */
export function describeExit(code: number | null): string {
  const signal = SIGNALS[(code ?? 0) - 128];
  return signal ? `was ended by SIG${signal}` : `exited with code ${code}`;
}

export function formatList(items: readonly string[]): string {
  if (items.length < 2) return items.join("");
  return `${items.slice(0, -1).join(", ")} and ${items.at(-1)}`;
}

export const shortCardName = (name: string): string => name.replace(/^NVIDIA (GeForce )?/, "");

export const plural = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** A name as it has to be typed into a shell, in a script or in a command that a hint suggests. */
export const shellWord = (word: string): string =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

/** The exit code that a shell reports for SIGKILL. */
export const KILLED = 137;

/** `setting` names the flag or key that raises the limit. */
export function describeMemoryKill(
  name: string,
  { limitMib }: { limitMib: number | null },
  setting: string,
): string {
  return limitMib === null
    ? `${name} was killed for memory, as the machine, or its budget for jobs, ran out. Ask for what it needs with ${setting}, so that hotdesk sets that memory aside.`
    : `${name} was killed for memory, at its limit of ${formatMib(limitMib)}. Give it more with ${setting}, or have it use less.`;
}

export const withoutQuery = (path: string): string => path.replace(/\?.*/, "");

/** The name of a job's array. */
export const withoutIndex = (name: string): string => name.replace(/\[\d+\]$/, "");

/** Such as `2030-12-31T18:30:00`, in the local time zone. */
export function formatLocalTime(time: string): string {
  const at = new Date(time);
  return new Date(at.getTime() - at.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}
