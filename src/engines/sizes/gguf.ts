/**
 * Reads the header of a GGUF file. It steps over the tokenizer's megabytes of strings, which a general
 * parser would decode, and checks that the file is as long as its header says.
 */
import { formatMib } from "../../common/format.js";
import { readAt } from "../../system/read-file.js";
import { BadModelFile, remembering } from "./files.js";

export type Value = number | string | number[];

export interface Gguf {
  /** Long lists stand as their length. */
  metadata: Map<string, Value>;
  tensors: { name: string; bytes: number }[];
}

const FIRST_READ_BYTES = 2 ** 18;
const MAX_HEADER_BYTES = 2 ** 28;
/** More than any model has layers. */
export const MAX_LAYERS = 1024;
const [STRING, LIST] = [8, 9];

/** By type ID: the width of a number, and how to read it. */
const NUMBERS: Record<number, [number, (from: Buffer, at: number) => number | bigint]> = {
  0: [1, (from, at) => from.readUInt8(at)],
  1: [1, (from, at) => from.readInt8(at)],
  2: [2, (from, at) => from.readUInt16LE(at)],
  3: [2, (from, at) => from.readInt16LE(at)],
  4: [4, (from, at) => from.readUInt32LE(at)],
  5: [4, (from, at) => from.readInt32LE(at)],
  6: [4, (from, at) => from.readFloatLE(at)],
  7: [1, (from, at) => from.readUInt8(at)],
  10: [8, (from, at) => from.readUInt32LE(at) + from.readUInt32LE(at + 4) * 2 ** 32],
  11: [8, (from, at) => from.readBigInt64LE(at)],
  12: [8, (from, at) => from.readDoubleLE(at)],
};
const [U32, U64] = [4, 10];

/** By tensor type ID. Sizes come from offsets, so this only has to say where the last tensor ends. */
const BITS_PER_WEIGHT: Record<number, number> = {
  ...{ 0: 32, 1: 16, 30: 16, 2: 4.5, 3: 5, 6: 5.5, 7: 6, 8: 8.5, 20: 4.5, 23: 4.25, 39: 4.25 },
  ...{ 10: 2.625, 11: 3.4375, 12: 4.5, 13: 5.5, 14: 6.5625 },
};
const LEAST_BITS = 1;

class OutOfBytes extends Error {}
class Nonsense extends Error {}

class Cursor {
  at = 4;

  constructor(private readonly bytes: Buffer) {}

  number(type: number): number {
    const [width, read] = NUMBERS[type] ?? [];
    if (!width || !read) throw new Nonsense();
    return Number(read(this.bytes, this.skip(width)));
  }

  string(): string {
    const start = this.skip(this.number(U64));
    return this.bytes.toString("utf8", start, Math.min(this.at, start + 256));
  }

  value(type: number): Value {
    if (type === STRING) return this.string();
    if (type !== LIST) return this.number(type);
    const [itemType, count] = [this.number(U32), this.number(U64)];
    const width = NUMBERS[itemType]?.[0];
    if (width && count <= MAX_LAYERS) return Array.from({ length: count }, () => this.number(itemType));
    if (width) this.skip(count * width);
    else if (itemType !== STRING) throw new Nonsense();
    else for (let left = count; left > 0; left--) this.skip(this.number(U64));
    return count;
  }

  /** Returns where it was. */
  private skip(count: number): number {
    if (count > MAX_HEADER_BYTES) throw new Nonsense();
    if (this.at + count > this.bytes.length) throw new OutOfBytes();
    this.at += count;
    return this.at - count;
  }
}

function parse(bytes: Buffer, size: number): Gguf & { leastSize: number } {
  const cursor = new Cursor(bytes);
  const [version, tensorCount, pairCount] = [cursor.number(U32), cursor.number(U64), cursor.number(U64)];
  if (version < 2 || version > 255 || tensorCount + pairCount > 2 ** 20) throw new Nonsense();
  const metadata = new Map<string, Value>();
  for (let left = pairCount; left > 0; left--)
    metadata.set(cursor.string(), cursor.value(cursor.number(U32)));
  const listed = Array.from({ length: tensorCount }, () => {
    const name = cursor.string();
    let weights = 1;
    for (let dimensions = cursor.number(U32); dimensions > 0; dimensions--) weights *= cursor.number(U64);
    const leastBytes = (weights * (BITS_PER_WEIGHT[cursor.number(U32)] ?? LEAST_BITS)) / 8;
    return { name, leastBytes, offset: cursor.number(U64) };
  }).sort((a, b) => a.offset - b.offset);
  const alignment = Number(metadata.get("general.alignment")) || 32;
  const dataStart = Math.ceil(cursor.at / alignment) * alignment;
  const last = listed.at(-1);
  return {
    metadata,
    tensors: listed.map(({ name, offset }, nth) => ({
      name,
      bytes: (listed[nth + 1]?.offset ?? size - dataStart) - offset,
    })),
    leastSize: last ? dataStart + last.offset + last.leastBytes : 0,
  };
}

export const readGguf = remembering((path, size): Gguf => {
  const truncated = (detail: string) => new BadModelFile(`${path} is truncated: ${detail}`, true);
  for (let length = FIRST_READ_BYTES; ; length *= 8) {
    const bytes = readAt(path, 0, Math.min(length, size));
    if (bytes.toString("latin1", 0, 4) !== "GGUF")
      throw new BadModelFile(`${path} is not a GGUF file: ${guessAt(bytes)}`);
    try {
      const { leastSize, ...gguf } = parse(bytes, size);
      if (size >= leastSize) return gguf;
      throw truncated(`it has ${size} of its ${leastSize} bytes (${formatMib(leastSize / 2 ** 20)})`);
    } catch (error) {
      if (!(error instanceof OutOfBytes || error instanceof Nonsense)) throw error;
      if (error instanceof OutOfBytes && length >= size) throw truncated("it ends within its header");
      if (error instanceof Nonsense || length * 8 > MAX_HEADER_BYTES)
        throw new BadModelFile(`${path} is damaged, or of a GGUF version that hotdesk does not know`);
    }
  }
});

/** The value of a key of the file's own architecture. */
export const metadataOf = ({ metadata }: Gguf, key: string): Value | undefined =>
  metadata.get(`${metadata.get("general.architecture")}.${key}`);

/** A count or a size of the architecture, which may be a list with one for each layer. */
export function numberIn(gguf: Gguf, key: string, layer = 0): number | undefined {
  const value = metadataOf(gguf, key);
  const number = Array.isArray(value) ? value[layer] : value;
  return typeof number === "number" && Number.isSafeInteger(number) && number >= 0 ? number : undefined;
}

function guessAt(bytes: Buffer): string {
  const start = bytes.toString("latin1", 0, 64);
  if (start === "") return "it is empty";
  if (start.startsWith("version https:")) return "it is a Git LFS pointer";
  if (/^\s*</.test(start)) return "it is a web page";
  return start[8] === "{" ? "it looks like safetensors" : "it does not start with those letters";
}
