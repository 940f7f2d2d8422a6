import { expect, test } from "vitest";
import { terminalText } from "../../src/common/terminal-text.js";
import { reportFailure } from "../../src/daemon/attempts/failure-report.js";

test.each([
  ["colours", "\x1b[1;31mred\x1b[0m \x1b[38:5:208mamber\x1b[m\n", "red amber\n"],
  ["tput's reset", "\x1b[1mbold\x1b(B\x1b[m\n", "bold\n"],
  ["a title and a link", "\x1b]0;title\x07\x1b]8;;http://a/\x1b\\link\x1b]8;;\x1b\\\n", "link\n"],
  ["modes, and a saved cursor", "\x1b[?25l\x1b7\x1b[2 qa\x1b8\x1b=\x1b[?25h\x07\0b", "ab"],
  ["half of a sequence at the end", "a\x1b[38;5", "a"],
  ["a title that never ends", "\x1b]0;title\na", "\na"],
  ["tabs, indents and CRLF", "a\tb\r\n  c\r\n\r\nd", "a\tb\n  c\n\nd"],
  ["tqdm", "\r  0%|   |\r 50%|█  |\r100%|███|\n", "100%|███|\n"],
  ["tqdm with leave=False", "\r 50%|█  |\r 99%|██ |\r         \r", " 99%|██ |"],
  ["nested tqdm", "\repoch 0\n\rstep 0\x1b[A\n\rstep 9\x1b[A\repoch 1", "epoch 1\nstep 9"],
  ["Rich", "a 1\nb 1\r\x1b[2K\x1b[1A\x1b[2Ka 2\nb 2", "a 2\nb 2"],
  ["Keras", "1/9\b\b\b\r2/9\b\b\b3/9", "3/9"],
  ["npm", "one\x1b[1G\x1b[0Ktwo", "two"],
  ["moves past the edges", "a\x1b[9Ab\x1b[999999999Bc", "c"],
])("terminal text: %s", (_, output, text) => expect(terminalText(output)).toBe(text));

test("a failed model's progress bar does not push its error out of the quoted output", () => {
  const output = `error: no such tensor\n${"\rloading 99%".repeat(50)}\n`;
  expect(reportFailure("It exited.", () => output, undefined, "loading", false).message).toMatch(
    /\n {2}error: no such tensor\n {2}loading 99%$/,
  );
});
