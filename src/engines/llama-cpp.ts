import { type Engine, PORT } from "./engine.js";

/** Left to itself, llama-server sizes its context to fill the card, which no lease can account for. */
const DEFAULT_CONTEXT = 8192;

export const llamaCpp: Engine = {
  program: "llama-server",
  args({ name, model, context, args }) {
    const unlessGiven = (flags: string[], value: string) =>
      flags.some((flag) => args.includes(flag)) ? [] : [flags[0] ?? "", value];
    return [
      ...["--model", model, "--host", "127.0.0.1", "--port", PORT],
      ...unlessGiven(["--alias", "-a"], name),
      ...unlessGiven(["--ctx-size", "-c"], `${context ?? DEFAULT_CONTEXT}`),
      ...args,
    ];
  },
  checkEndpoint: "/health",
  pollPaths: ["/lora-adapters"],
};
