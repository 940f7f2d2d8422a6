/** Sizes, durations and addresses, as people write them. Errors say what would have been right. */

import type { Share } from "../core/claim.js";
import type { Address } from "../system/ports.js";

export class UnitError extends Error {}

const NUMBER = String.raw`(\d+(?:\.\d+)?|\.\d+)`;
const MIB_PER_UNIT: Record<string, number> = { k: 2 ** -10, m: 1, g: 2 ** 10, t: 2 ** 20 };

/** Binary, as GPU tools count: `6G`, `6GB` and `6 GiB` are all 6144 MiB. */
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

export function parseShare(input: string): Share {
  const percent = input.trim().match(new RegExp(`^${NUMBER}\\s*%$`))?.[1];
  if (percent === undefined) return parseSize(input);
  if (Number(percent) > 0 && Number(percent) <= 100) return { percent: Number(percent) };
  throw new UnitError(`"${input}" is not a part of a card. Write more than 0% and at most 100%.`);
}

const MS_PER_UNIT: [RegExp, number][] = [
  [/^(ms|milliseconds?)$/, 1],
  [/^(s|secs?|seconds?)$/, 1000],
  [/^(m|mins?|minutes?)$/, 60_000],
  [/^(h|hrs?|hours?)$/, 3_600_000],
  [/^(d|days?)$/, 86_400_000],
];

export const isOff = (text: string): boolean => /^(off|false|no|none|never)$/i.test(text.trim());

/** In milliseconds. A bare number is seconds, and `off` is `Infinity`. */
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

export function parseCpus(input: string): number {
  if (new RegExp(`^${NUMBER}$`).test(input.trim()))
    return Math.ceil(Number((Number(input) * 100).toFixed(6)));
  throw new UnitError(`"${input}" is not a number of CPUs. Write it like 4 or 0.5.`);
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
