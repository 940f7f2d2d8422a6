/** What a model's last output adds to the news of its failure. */
import { stripVTControlCharacters } from "node:util";
import type { OutOfMemory } from "../core/events.js";
import type { Engine } from "../engines/engine.js";
import { ANY_OUT_OF_MEMORY } from "../engines/index.js";

const QUOTED_LINES = 15;
const QUOTED_BYTES = 2000;
/** A load's failure may be followed by pages of tracebacks. One that served may have got over earlier ones. */
const SEARCHED_BYTES = { loading: 2 ** 16, serving: 2 ** 13 };

export function reportFailure(
  cause: string,
  tailOf: (bytes: number) => string,
  engine: Engine | null | undefined,
  stage: keyof typeof SEARCHED_BYTES,
  /** The message is for everyone, and its log is not. */
  isLogPrivate: boolean,
): { message: string; outOfMemory: OutOfMemory | undefined } {
  const lines = stripVTControlCharacters(tailOf(QUOTED_BYTES)).split(/[\r\n]+/);
  const quoted = lines.filter((line) => line.trim() !== "").slice(-QUOTED_LINES);
  const output = isLogPrivate
    ? " An admin can read its log."
    : quoted.length > 0
      ? ` Its last output:\n${quoted.map((line) => `  ${line}`).join("\n")}`
      : "";
  const { outOfMemory: cardIsFull = ANY_OUT_OF_MEMORY, limitTooLow } = engine ?? {};
  const said = cause + tailOf(SEARCHED_BYTES[stage]);
  const outOfMemory = limitTooLow?.test(said) ? "limit" : cardIsFull.test(said) ? "card" : undefined;
  return {
    outOfMemory,
    message: `${cause}${outOfMemory ? " It ran out of GPU memory (gpu_out_of_memory)." : ""}${output}`,
  };
}
