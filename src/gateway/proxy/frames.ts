/** Follows one direction of a WebSocket just far enough to tell messages from pings. */
export class FrameWatcher {
  private head: number[] = [];
  private payloadLeft = 0;
  private inMessage = false;

  /** Whether any of `chunk` belongs to a text or binary message. */
  hasMessage(chunk: Buffer): boolean {
    let found = false;
    for (let at = 0; at < chunk.length; ) {
      if (this.payloadLeft > 0) {
        const skipped = Math.min(this.payloadLeft, chunk.length - at);
        this.payloadLeft -= skipped;
        at += skipped;
      } else this.takeHeadByte(chunk[at++] ?? 0);
      found ||= this.inMessage;
    }
    return found;
  }

  private takeHeadByte(byte: number): void {
    const { head } = this;
    head.push(byte);
    const [first = 0, second] = head;
    this.inMessage = (first & 0x08) === 0;
    if (second === undefined) return;
    const short = second & 0x7f;
    const lengthBytes = short === 127 ? 8 : short === 126 ? 2 : 0;
    if (head.length < 2 + lengthBytes) return;
    const length = lengthBytes === 0 ? short : head.slice(2).reduce((total, next) => total * 256 + next, 0);
    this.payloadLeft = length + (second & 0x80 ? 4 : 0);
    this.head = [];
  }
}
