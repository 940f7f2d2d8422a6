/** Sizes, durations and addresses, as people write them. Errors say what would have been right. */

import { constants } from "node:os";
import type { Share, Task } from "../core/index.js";
import type { Address } from "../system/ports.js";

export class UnitError extends Error {}

const NUMBER = String.raw`(\d+(?:\.\d+)?|\.\d+)`;
const MIB_PER_UNIT: Record<string, number> = { k: 2 ** -10, m: 1, g: 2 ** 10, t: 2 ** 20 };

/** Sizes are binary, as GPU tools count: `6G`, `6GB` and `6 GiB` are all 6144 MiB. */
export function parseSize(input: string): number {
  const text = input.trim();
  if (text === "0") return 0;
  const [, amount, unit = ""] = text.match(new RegExp(`^${NUMBER}\\s*([kmgt])i?b?$`, "i")) ?? [];
  const mib = Math.ceil(Number(amount) * (MIB_PER_UNIT[unit.toLowerCase()] ?? Number.NaN));
  if (Number.isSafeInteger(mib)) return mib;
  if (new RegExp(`^${NUMBER}$`).test(text))
    throw new UnitError(`"${text}" has no unit. Write ${text}G or ${text}M.`);
  const comma = text.includes(",") ? ", with a point and no comma" : "";
  throw new UnitError(`"${text}" is not a size. Write it like 6G, 1.5G or 512M${comma}.`);
}

export function parsePercent(input: string): number {
  const percent = Number(input.trim().match(new RegExp(`^${NUMBER}\\s*%$`))?.[1]);
  if (percent > 0 && percent <= 100) return percent;
  throw new UnitError(`"${input}" is not a percentage. Write more than 0% and at most 100%.`);
}

export const parseShare = (input: string): Exclude<Share, "whole"> =>
  input.includes("%") ? { percent: parsePercent(input) } : parseSize(input);

const MS_PER_UNIT: [RegExp, number][] = [
  [/^(ms|milliseconds?)$/, 1],
  [/^(s|secs?|seconds?)$/, 1000],
  [/^(m|mins?|minutes?)$/, 60_000],
  [/^(h|hrs?|hours?)$/, 3_600_000],
  [/^(d|days?)$/, 86_400_000],
];

export const isOff = (text: string): boolean => /^(off|false|no|none|never)$/i.test(text.trim());

/** Returns milliseconds. A bare number is seconds, and `off` is `Infinity`. */
export function parseDuration(input: string): number {
  const text = input.trim().toLowerCase();
  if (isOff(text)) return Infinity;
  let ms = 0;
  const withUnit = new RegExp(`^${NUMBER}$`).test(text) ? `${text}s` : text;
  const rest = withUnit.replace(new RegExp(`${NUMBER}\\s*([a-z]+)\\s*`, "gy"), (_, amount, unit) => {
    ms += Number(amount) * (MS_PER_UNIT.find(([names]) => names.test(unit))?.[1] ?? Number.NaN);
    return "";
  });
  if (text !== "" && rest === "" && Number.isSafeInteger(Math.round(ms))) return Math.round(ms);
  throw new UnitError(`"${input}" is not a duration. Write it like 90s, 15m, 1h30m, 2d or off.`);
}

/** A duration that is a time limit, and so cannot be zero. */
export function parseLimit(input: string): number {
  const ms = parseDuration(input);
  if (ms > 0) return ms;
  throw new UnitError(`"${input}" leaves no time at all. Write a longer duration, or off for no limit.`);
}

export const MAX_ARRAY = 10_000;

/** `1-100`, `0-90:10` or `1,5,7-9`, and then `%2` for how many may run at a time. */
export function parseArray(input: string): { indices: number[]; limit: number | null } {
  const range = String.raw`\d{1,9}(?:-\d{1,9}(?::[1-9]\d{0,8})?)?`;
  const [, ranges, limit] =
    input.replaceAll(" ", "").match(new RegExp(`^(${range}(?:,${range})*)(?:%([1-9]\\d{0,8}))?$`)) ?? [];
  if (!ranges) throw new UnitError(`"${input}" is not an array. Write it like 1-100, 1,3,5 or 1-100%2.`);
  const indices = new Set<number>();
  let listed = 0;
  for (const part of ranges.split(",")) {
    const [from = 0, to = from, stride = 1] = part.split(/[-:]/).map(Number);
    if (to < from) throw new UnitError(`"${part}" counts backwards. Write the lower number first.`);
    for (let index = from; index <= to; index += stride) {
      // Repeats count too, or they could keep this loop going for seconds.
      if (indices.add(index).size > MAX_ARRAY || ++listed > 10 * MAX_ARRAY)
        throw new UnitError(`An array has at most ${MAX_ARRAY} jobs. Submit it in parts.`);
    }
  }
  return { indices: [...indices], limit: limit ? Number(limit) : null };
}

const WARNING_SIGNALS = ["HUP", "INT", "QUIT", "ALRM", "TERM", "USR1", "USR2", "URG", "XCPU", "CONT"];

/** A signal's name, with or without its `SIG`, or its number. */
export function parseSignal(input: string): NodeJS.Signals {
  const name = `SIG${input.trim().toUpperCase().replace(/^SIG/, "")}`;
  const found = Object.entries(constants.signals).find(
    ([one, number]) => one === name || `${number}` === input,
  );
  if (!found) throw new UnitError(`"${input}" is not a signal. Write it like USR1.`);
  return found[0] as NodeJS.Signals;
}

/** How many jobs of an array may run at a time. */
export function parseArrayLimit(input: string): number | null {
  if (isOff(input)) return null;
  if (/^[1-9]\d{0,8}$/.test(input.trim())) return Number(input);
  throw new UnitError(`"${input}" is not a number of jobs. Write it like 4, or off for no limit.`);
}

/** `USR1@5m`. As in Slurm, the signal may have its `SIG`, or be a number, and a bare time is seconds. */
export function parseWarningSignal(input: string): NonNullable<Task["warningSignal"]> {
  const [, signal = "", before] = input.trim().match(/^(?:SIG)?(\w+)@(.+)$/i) ?? [];
  const numberOf = (name: string) => constants.signals[`SIG${name}` as NodeJS.Signals];
  const isMeant = (name: string) => name === signal.toUpperCase() || `${numberOf(name)}` === signal;
  const name = WARNING_SIGNALS.find(isMeant);
  if (!name || before === undefined || isOff(before))
    throw new UnitError(
      `"${input}" is not a signal and a time. Write it like USR1@5m, with one of ${WARNING_SIGNALS.join(", ")}.`,
    );
  return { name: `SIG${name}`, number: numberOf(name), beforeMs: parseLimit(before) };
}

export function parseCpus(input: string): number {
  if (new RegExp(`^${NUMBER}$`).test(input.trim()))
    return Math.ceil(Number((Number(input) * 100).toFixed(6)));
  throw new UnitError(`"${input}" is not a number of CPUs. Write it like 4 or 0.5.`);
}

export function parseGpus(input: string): number {
  if (!/^\d+([.,]\d{1,2})?$/.test(input.trim()))
    throw new UnitError(`"${input}" is not a number of GPUs. Write it like 2 or 0.5.`);
  return Number(input.replace(",", "."));
}

export function parseCount(input: string): number {
  if (/^\d{1,9}$/.test(input.trim())) return Number(input);
  throw new UnitError(`"${input}" is not a whole number. Write digits only, like 4.`);
}

export function parseFlag(input: string): boolean {
  if (/^(true|yes|on)$/i.test(input.trim())) return true;
  if (isOff(input)) return false;
  throw new UnitError(`"${input}" is neither true nor false.`);
}

/** A bare port is on loopback. `:8080` is on every interface, as with most servers. */
export function parseAddress(input: string): Address {
  const [, host, port] =
    input.trim().match(/^(?:http:\/\/)?(?:(\[[\da-f:.]+\]|[\w.-]*):)?(\d{1,5})\/?$/i) ?? [];
  if (port === undefined || Number(port) > 65_535) {
    throw new UnitError(`"${input}" is not an address. Write it like 127.0.0.1:3375.`);
  }
  return { host: (host ?? "127.0.0.1").replace(/^\[(.*)\]$/, "$1") || "0.0.0.0", port: Number(port) };
}

export function substituteVariables(value: string): string {
  return value.replaceAll(/\$\{env\.(\w+)\}/g, (_, name: string) => {
    const found = process.env[name];
    if (found === undefined)
      throw new UnitError(
        `The environment variable ${name} is not set. For a systemd service, set it in /etc/hotdesk/environment or ~/.config/hotdesk/environment.`,
      );
    return found;
  });
}

const HOST = /[a-z\d][\w.-]{0,62}/i.source;
export const HOST_NAME = new RegExp(`^${HOST}$`, "i");
/** A fleet job's ID is its origin's name and a number: `box-1:12`. */
export const JOB_ID = new RegExp(`^(?:(${HOST}):)?\\d{1,15}$`, "i");

/** A password may be written as it is, or percent-encoded. The error quotes nothing, to keep it secret. */
export function parseValkeyUrl(input: string): string {
  const [, tls, user = "", password, place] =
    input.match(/^(?:redis|valkey)(s?):\/\/(?:([^:@]*):(.*)@)?([^@/?#]+(?:\/\d*)?)$/is) ?? [];
  const encoded = (text: string) => encodeURIComponent(percentDecoded(text));
  const url = `redis${tls?.toLowerCase()}://${password === undefined ? "" : `${encoded(user)}:${encoded(password)}@`}${place}`;
  if (place === undefined || !URL.canParse(url))
    throw new UnitError(
      "Write it like redis://:PASSWORD@HOST:6379, with rediss:// for TLS, and /NUMBER for a database.",
    );
  return url;
}

function percentDecoded(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

const MOST_TOKENS = 2 ** 27;

/** As in llama.cpp and on model cards, `k` is 1,024 tokens. */
export function parseContext(text: string): number | "auto" {
  if (/^auto$/i.test(text.trim())) return "auto";
  const [, number, unit = ""] = text.trim().match(/^(\d+(?:\.\d+)?) ?([km])$/i) ?? [];
  if (number === undefined && /[a-z]/i.test(text))
    throw new UnitError(
      `"${text.slice(0, 50)}" is not a context length. Write a number of tokens, such as 32768 or 32k, or auto.`,
    );
  const tokens =
    number === undefined ? parseCount(text) : Math.round(Number(number) * 1024 ** (/k/i.test(unit) ? 1 : 2));
  if (tokens > MOST_TOKENS) throw new UnitError("That is more tokens than any model takes. 32k is 32,768.");
  return tokens;
}
