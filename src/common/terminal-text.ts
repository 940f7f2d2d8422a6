/** Turns a program's output into the plain text that a terminal would be left showing. */

const PIECES = new RegExp(
  [
    // A control sequence, such as a colour or a cursor move. The output may end in the middle of one.
    String.raw`\x1b\[([0-?]*)[ -/]*([@-~]|$)`,
    // A string for the terminal itself, such as a window's title or a link's address.
    String.raw`\x1b[\]PX^_][^\x07\x1b\n]*`,
    // Any other escape, such as the choice of a character set.
    String.raw`\x1b[ -/]*[0-~]?`,
    String.raw`\p{Cc}`,
    String.raw`\P{Cc}+`,
  ].join("|"),
  "gu",
);

/**
 * Escape codes are dropped, and a line that was drawn again, as a progress bar is, has its last state.
 * Unlike in a terminal, nothing is erased: a bar that was cleared keeps the last state in which it showed anything.
 */
export function terminalText(output: string): string {
  const lines = [""];
  let row = 0;
  /** What has been printed since the cursor last went to the start of a line. */
  let drawn = "";
  let isBlank = true;
  const moveTo = (next: number) => {
    row = Math.max(0, Math.min(next, lines.length - 1));
    [drawn, isBlank] = ["", true];
  };
  for (const [piece, argument, command] of output.matchAll(PIECES)) {
    const count = Number(argument) || 1;
    if (piece === "\n") {
      if (row === lines.length - 1) lines.push("");
      moveTo(row + 1);
    } else if (piece === "\r" || (command === "G" && count === 1)) moveTo(row);
    else if (command === "A" || command === "F") moveTo(row - count);
    else if (command === "B" || command === "E") moveTo(row + count);
    else if (piece === "\b") drawn = drawn.slice(0, -1);
    else if (piece === "\t" || !/^\p{Cc}/u.test(piece)) {
      drawn += piece;
      isBlank &&= piece.trim() === "";
      if (!isBlank) lines[row] = drawn;
    }
  }
  return lines.join("\n");
}
