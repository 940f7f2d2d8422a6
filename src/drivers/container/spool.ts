/**
 * Reads the file that Podman's monitor writes a container's output to. Podman's own way to follow
 * that file repeats and reorders lines, and stops whenever its service does.
 */
import { type FileHandle, open, stat } from "node:fs/promises";

const CHUNK_BYTES = 256 * 2 ** 10;
const [SPACE, NEWLINE, FULL_LINE] = [0x20, 0x0a, "F".charCodeAt(0)];

export interface SpoolOffset {
  inode: number;
  offset: number;
}

/** Each record is `TIME STREAM F|P TEXT` and a line end, which with P is not part of the text. */
function textOf(records: Buffer): Buffer {
  const text = Buffer.allocUnsafe(records.length);
  let length = 0;
  for (let start = 0; start < records.length; ) {
    const end = records.indexOf(NEWLINE, start);
    const flag = records.indexOf(SPACE, records.indexOf(SPACE, start) + 1) + 1;
    if (flag > start && flag < end)
      length += records.copy(text, length, flag + 2, records[flag] === FULL_LINE ? end + 1 : end);
    start = end + 1;
  }
  return text.subarray(0, length);
}

export class Spool {
  private file: FileHandle | undefined;

  constructor(
    private readonly path: string,
    private readonly place: SpoolOffset,
  ) {}

  /** Yields the output after `place`, and advances `place`. */
  async *read(): AsyncGenerator<Buffer> {
    for (;;) {
      this.file ??= await open(this.path);
      const { ino } = await this.file.stat();
      if (ino !== this.place.inode) Object.assign(this.place, { inode: ino, offset: 0 });
      // At its size limit the file is replaced by an empty one. The old one stays open until it is read to its end.
      const isReplaced = (await stat(this.path)).ino !== ino;
      yield* this.readToEnd(this.file);
      if (!isReplaced) return;
      await this.close();
    }
  }

  async close(): Promise<void> {
    await this.file?.close();
    this.file = undefined;
  }

  private async *readToEnd(file: FileHandle): AsyncGenerator<Buffer> {
    const buffer = Buffer.allocUnsafe(CHUNK_BYTES);
    for (;;) {
      const { bytesRead } = await file.read(buffer, 0, CHUNK_BYTES, this.place.offset);
      const whole = buffer.subarray(0, bytesRead).lastIndexOf(NEWLINE) + 1;
      if (whole === 0) return;
      this.place.offset += whole;
      yield textOf(buffer.subarray(0, whole));
    }
  }
}
