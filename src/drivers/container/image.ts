import { sum } from "../../common/numbers.js";
import { isMissing, type PullProgress, RuntimeRefusal } from "../runtime.js";
import type { RuntimeConnection } from "./connection.js";

/** A pull can be silent this long while it unpacks a large layer. */
const STALL_MS = 15 * 60_000;

export interface Image {
  Id: string;
  Config?: { Entrypoint?: string[] | null; Cmd?: string[] | null; Env?: string[] | null } | null;
}

export function findImage(connection: RuntimeConnection, name: string, signal?: AbortSignal) {
  return connection.ask<Image>("GET", `/images/${name}/json`, { signal }).catch((error) => {
    if (isMissing(error)) return undefined;
    throw error;
  });
}

interface PullLine {
  id?: string;
  status?: string;
  error?: string;
  progressDetail?: { current?: number; total?: number };
}

export async function pullImage(
  { api }: RuntimeConnection,
  name: string,
  onProgress: (progress: PullProgress) => void,
  signal: AbortSignal,
): Promise<void> {
  // With no tag, Docker would pull every one.
  const fromImage = /[:@][^/]*$/.test(name) ? name : `${name}:latest`;
  const response = await api.open("POST", "/images/create", { query: { fromImage }, signal });
  response.setTimeout(STALL_MS, () => response.destroy(new RuntimeRefusal("it made no progress", 0)));
  const layers = new Map<string, { current: number; total: number }>();
  for await (const text of linesOf(response.setEncoding("utf8"))) {
    const { id = "", status, error, progressDetail }: PullLine = JSON.parse(text.trim() || "{}");
    if (error) throw new RuntimeRefusal(error.trim(), 0);
    const { current = 0, total = layers.get(id)?.total ?? 0 } = progressDetail ?? {};
    if (status === "Downloading") layers.set(id, { current, total });
    else if (status === "Download complete" && layers.has(id)) layers.set(id, { current: total, total });
    onProgress({
      doneBytes: sum(layers.values(), (layer) => layer.current),
      totalBytes: sum(layers.values(), (layer) => layer.total),
    });
  }
}

/** Unlike `readline`, ends the stream when the reader stops, and emits no error that could go unhandled. */
async function* linesOf(chunks: AsyncIterable<string>): AsyncGenerator<string> {
  let rest = "";
  for await (const chunk of chunks) {
    const lines = (rest + chunk).split("\n");
    rest = lines.pop() ?? "";
    yield* lines;
  }
  yield rest;
}
