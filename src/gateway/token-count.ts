/** Finds how many tokens an answer says that it took, without reading what lies between its two ends. */
const END_BYTES = 4096;
/** A stream's counts come a few events before its end. */
const LAST_CHUNKS = 4;

/** OpenAI's and Anthropic's names first. llama.cpp's timings stand in for a stream that asked for no usage. */
const namesOf = (...names: string[]) => names.map((name) => new RegExp(`"(?:${name})":\\s*(\\d{1,9})`, "g"));
const INPUT = namesOf("prompt_tokens|input_tokens", "tokens_evaluated|prompt_eval_count", "prompt_n");
const OUTPUT = namesOf("completion_tokens|output_tokens", "tokens_predicted|eval_count", "predicted_n");

function countIn(text: string, names: RegExp[]): number {
  for (const name of names) {
    const counts = [...text.matchAll(name)].map(([, count]) => Number(count));
    if (counts.length > 0) return Math.max(...counts);
  }
  return 0;
}

export interface Counts {
  input: number;
  output: number;
}

export class TokenCount {
  /** Anthropic's stream gives the input at its start. */
  private first: Buffer | undefined;
  private readonly last: Buffer[] = [];

  add(chunk: Buffer): void {
    this.first ??= chunk;
    if (this.last.push(chunk) > LAST_CHUNKS) this.last.shift();
  }

  get counts(): Counts {
    const tails = this.last.map((chunk) => chunk.toString("latin1", Math.max(0, chunk.length - END_BYTES)));
    const head =
      this.first === this.last[0] && (this.first?.length ?? 0) <= END_BYTES ? undefined : this.first;
    const text = `${head?.toString("latin1", 0, END_BYTES) ?? ""} ${tails.join("")}`;
    return { input: countIn(text, INPUT), output: countIn(text, OUTPUT) };
  }
}
