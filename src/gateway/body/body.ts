import { setImmediate } from "node:timers/promises";

export type ByteRange = [start: number, end: number];

/** About one socket write. After a second write, the refusal of an engine that has hung up is lost. */
const MAX_JOINED_BYTES = 4 * 2 ** 20;
const PIECES_PER_TURN = 16;

/** A request's bytes, in the pieces that they came in: joining a large body takes as long as sending it. */
export class Body {
  readonly length: number;
  /** The last piece that was read, and its offset. Most reads are near the last one. */
  private nth = 0;
  private start = 0;

  constructor(private readonly pieces: readonly Buffer[] = []) {
    this.length = pieces.reduce((length, piece) => length + piece.length, 0);
  }

  at(offset: number): number | undefined {
    return this.seek(offset)?.[offset - this.start];
  }

  /** `sought` is a byte, or ASCII text. */
  indexOf(sought: number | string, from = 0): number {
    const reach = typeof sought === "string" ? sought.length - 1 : 0;
    for (let at = from, piece = this.seek(at); piece; piece = this.seek(at)) {
      const { start } = this;
      const within = piece.indexOf(sought, at - start);
      if (within >= 0) return start + within;
      const end = start + piece.length;
      const seam = Math.max(at, end - reach);
      const across = reach > 0 && end < this.length ? this.slice(seam, end + reach).indexOf(sought) : -1;
      if (across >= 0) return seam + across;
      at = end;
    }
    return -1;
  }

  slice(start = 0, end = this.length): Buffer {
    const pieces = this.between(start, end);
    return pieces.length === 1 ? (pieces[0] as Buffer) : Buffer.concat(pieces);
  }

  toString(encoding: "utf8" | "latin1" = "utf8", start = 0, end = this.length): string {
    return this.slice(start, end).toString(encoding);
  }

  /** A copy with `text` in place of that range. */
  spliced([start, end]: ByteRange, text: string): Body {
    return new Body([...this.between(0, start), Buffer.from(text), ...this.between(end, this.length)]);
  }

  toSend(): Buffer | AsyncIterable<Buffer> {
    return this.length <= MAX_JOINED_BYTES ? this.slice() : this.inTurns();
  }

  /** Yields to the event loop, or an engine that reads fast would keep every other request waiting. */
  private async *inTurns(): AsyncGenerator<Buffer> {
    for (const [nth, piece] of this.pieces.entries()) {
      if (nth > 0 && nth % PIECES_PER_TURN === 0) await setImmediate();
      yield piece;
    }
  }

  private between(start: number, end: number): Buffer[] {
    const pieces: Buffer[] = [];
    for (let at = start, piece = this.seek(at); piece && at < end; piece = this.seek(at)) {
      const isWhole = at === this.start && end >= at + piece.length;
      pieces.push(isWhole ? piece : piece.subarray(at - this.start, end - this.start));
      at = this.start + piece.length;
    }
    return pieces;
  }

  private seek(offset: number): Buffer | undefined {
    if (offset < 0 || offset >= this.length) return undefined;
    const lengthOf = (nth: number) => (this.pieces[nth] as Buffer).length;
    while (offset < this.start) this.start -= lengthOf(--this.nth);
    while (offset >= this.start + lengthOf(this.nth)) this.start += lengthOf(this.nth++);
    return this.pieces[this.nth];
  }
}
