/**
 * Finds the token counts in an answer, by reading only its start and its end. That is about 3% of the gateway's work on a short
 * request, which the request log and the metrics are worth.
 */
import type { TokenCounts } from "../../metrics/request-log.js";

const END_BYTES = 4096;
/** A stream's counts come a few events before its end. */
const LAST_CHUNKS = 4;

type Side = "input" | "output";

/** The lowest rank wins. llama.cpp's timings stand in for a stream that asked for no usage. */
const NAMES: Record<string, [of: Side, rank: number]> = {
  prompt_tokens: ["input", 0],
  input_tokens: ["input", 0],
  tokens_evaluated: ["input", 1],
  prompt_eval_count: ["input", 1],
  prompt_n: ["input", 2],
  completion_tokens: ["output", 0],
  output_tokens: ["output", 0],
  tokens_predicted: ["output", 1],
  eval_count: ["output", 1],
  predicted_n: ["output", 2],
};
const COUNT = new RegExp(`"(${Object.keys(NAMES).join("|")})":\\s*(\\d{1,9})`, "g");

const FINAL_EVENT = /^(data: ?\[DONE\]|event: ?(response\.completed|message_stop))\r?$/m;
const SPEED = /"predicted_per_second":\s*([\d.]{1,24})(?=[\s,}])/;

function countsIn(text: string): TokenCounts {
  const counts: TokenCounts = { input: 0, output: 0 };
  const ranks = { input: Infinity, output: Infinity };
  for (let found = COUNT.exec(text); found; found = COUNT.exec(text)) {
    const [of, rank] = NAMES[found[1] as string] as [Side, number];
    if (rank > ranks[of]) continue;
    counts[of] = Math.max(Number(found[2]), rank === ranks[of] ? counts[of] : 0);
    ranks[of] = rank;
  }
  const speed = text.match(SPEED);
  if (speed) counts.perSecond = Number(speed[1]);
  return counts;
}

export class TokenCount {
  /** Anthropic's stream gives the input at its start. */
  private first: Buffer | undefined;
  private readonly last: Buffer[] = [];

  add(chunk: Buffer): void {
    this.first ??= chunk;
    if (this.last.push(chunk) > LAST_CHUNKS) this.last.shift();
  }

  /** Whether a stream's final event has passed. */
  get hasEnded(): boolean {
    return this.last.some((chunk) => FINAL_EVENT.test(chunk.toString("latin1")));
  }

  get counts(): TokenCounts {
    const { first, last } = this;
    let text =
      first && (first !== last[0] || first.length > END_BYTES)
        ? `${first.toString("latin1", 0, END_BYTES)} `
        : "";
    for (const chunk of last) text += chunk.toString("latin1", Math.max(0, chunk.length - END_BYTES));
    return countsIn(text);
  }
}
