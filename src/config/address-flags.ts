/** Reads where a command says that it listens, to follow that, or to say how it contradicts the model's address. */
import { isIP } from "node:net";
import { basename } from "node:path";
import { flagValue, flagValues } from "../engines/flags.js";
import { sizingEngineOf } from "../engines/index.js";
import type { Recipe } from "../engines/recipe.js";
import { isLoopback } from "../system/ports.js";

type Command = Pick<Recipe, "argv" | "env" | "engine" | "isWritten">;
type Contradiction = NonNullable<Recipe["contradiction"]>;

const EVERY_ADDRESS = /^(0\.0\.0\.0|\[?[0:]*::[0:]*\]?)$/;
/** Another image may have a proxy of its own in front of the server that its flags are for. */
const KNOWN_IMAGE = /(^|\/)(llama\.cpp|vllm-openai|sglang)(:|$)/;
const TLS_FLAGS = ["--ssl-key-file", "--ssl-keyfile"];

/** Only where the command is a known engine itself. A script's flags may be meant for any of its programs. */
function flagReaderOf(
  command: Command,
): ((variable: string, ...flags: string[]) => string | undefined) | undefined {
  const { argv, env, isWritten } = command;
  const engine = sizingEngineOf(
    isWritten ? { engine: null, argv: argv.slice(0, argv[1] === "-m" ? 3 : 2) } : command,
  );
  const isLlama = engine?.name === "llama.cpp";
  const variables = { ...process.env, ...env };
  return (
    engine &&
    ((variable, ...flags) =>
      flagValue(argv, ...flags) ?? ((isLlama && variables[`LLAMA_ARG_${variable}`]) || undefined))
  );
}

/** The path below which llama-server has all its routes. */
export const pathPrefixOf = (command: Command): string =>
  flagReaderOf(command)?.("API_PREFIX", "--api-prefix")?.replace(/^\/*/, "/").replace(/\/+$/, "") ?? "";

export const listensEverywhere = (command: Command): boolean =>
  EVERY_ADDRESS.test(flagReaderOf(command)?.("HOST", "--host") ?? "");

export function addressContradictionOf(recipe: Recipe): Contradiction | null {
  const [, scheme, host = "", port] = recipe.proxy.match(/^(https?):\/\/(\[.*\]|[^:/]*)(?::([^/]+))?/) ?? [];
  if (port === undefined || !isLoopback(host.replace(/^\[|\]$/g, ""))) return null;
  const isDockerRun = /^(docker|podman)$/.test(basename(recipe.argv[0] ?? "")) && recipe.argv[1] === "run";
  if (isDockerRun) return inDockerRun(recipe.argv, port);
  const read = flagReaderOf(recipe);
  if (!read) return null;
  if (scheme === "http" && read("SSL_KEY_FILE", ...TLS_FLAGS))
    return {
      cause: "it is set to use TLS, and hotdesk calls it over plain HTTP",
      hint: "Leave out its key and certificate, and put TLS in front of the gateway.",
    };
  if (!recipe.isWritten || recipe.container) return null;
  const [ownHost, ownPort] = [read("HOST", "--host"), read("PORT", "--port")];
  if (ownHost?.endsWith(".sock"))
    return {
      cause: `it listens on the socket ${ownHost}, and hotdesk calls ${recipe.proxy}`,
      hint: "Pass it --host 127.0.0.1, or use `engine` in place of `cmd`, which gives it a private socket.",
    };
  const isReached = (own: string) =>
    own === host || host === "localhost" ? isLoopback(own) : own === "localhost" || `[${own}]` === host;
  if (ownHost !== undefined && !EVERY_ADDRESS.test(ownHost) && isIP(ownHost) && !isReached(ownHost))
    return {
      cause: `it listens on ${ownHost}, and hotdesk calls ${recipe.proxy}`,
      hint: "Pass it --host 127.0.0.1, as clients reach it through the gateway. Or name that address in its `proxy`.",
    };
  if (ownPort !== undefined && ownPort !== port)
    return {
      cause: `its last --port is ${ownPort}, and hotdesk calls ${recipe.proxy}`,
      hint: "Pass it --port ${PORT} once, and leave out `proxy`.",
    };
  return null;
}

function inDockerRun(argv: string[], port: string): Contradiction | null {
  if (argv.some((word) => /^(--net(work)?|--pod|--publish-all)(=|$)|^-p\S|^-\w*P\w*$|^-\w+p$/.test(word)))
    return null;
  const mappings = flagValues(argv, "-p", "--publish").map((mapping) =>
    mapping.replace(/\/tcp$/, "").split(":"),
  );
  // A range of ports may include it.
  if (mappings.flat().some((part) => /^\d+-\d+$/.test(part))) return null;
  const inner = mappings.find((parts) => parts.at(-2) === port)?.at(-1);
  if (inner === undefined)
    return {
      cause: `its container does not publish port ${port}`,
      hint: `Add -p 127.0.0.1:${port}:INNER, with the port that the server has in the container, or --network host.`,
    };
  if (!argv.some((word) => !word.startsWith("/") && KNOWN_IMAGE.test(word))) return null;
  if (isLoopback(flagValue(argv, "--host") ?? "0.0.0.0"))
    return {
      cause: "it listens on the container's own loopback, which a published port does not reach",
      hint: "Pass it --host 0.0.0.0.",
    };
  const ownPort = flagValue(argv, "--port") ?? inner;
  return ownPort === inner
    ? null
    : {
        cause: `it listens on port ${ownPort} of its container, and -p leads to port ${inner}`,
        hint: "Use the same port in both.",
      };
}
