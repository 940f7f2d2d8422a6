import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { ErrorJson } from "../../../src/api/answers.js";
import { chunksOf, errorOf, send, sleep, workloadPath } from "../api.js";
import { throttled } from "../throttle.js";
import { Empty, Loading, Prose } from "./states.js";

const KEPT = 128 * 1024;
const REDRAW_MS = 100;
const RECONNECT_MS = 1500;

/** Drops a log's colours and cursor moves, and keeps only the last state of a progress bar. */
const readable = (text: string): string =>
  text
    // biome-ignore lint/suspicious/noControlCharactersInRegex: a terminal's control sequences start with ESC.
    .replaceAll(/\x1b\[[\d;?]*[A-Za-z]/g, "")
    .split("\n")
    .map((line) => line.split("\r").findLast(Boolean) ?? "")
    .join("\n")
    .replaceAll(/[^\P{Cc}\n\t]/gu, "");

interface LogState {
  text?: string;
  isCut?: boolean;
  error?: ErrorJson;
}

/** Follows a log, and resumes at the same position after a restart of the daemon. */
async function follow(id: string, signal: AbortSignal, show: (seen: LogState) => void): Promise<void> {
  const decoder = new TextDecoder();
  let [text, position] = ["", 0];
  const draw = throttled(() => {
    const isCut = position >= KEPT;
    show({ text: readable(isCut ? text.slice(text.indexOf("\n") + 1) : text), isCut });
  }, REDRAW_MS);
  while (!signal.aborted) {
    try {
      const response = await send(workloadPath(id, `/logs?follow=true&from=${position}&tail=${KEPT}`), {
        signal,
      });
      position = Number(response.headers.get("hotdesk-log-start"));
      draw();
      for await (const chunk of chunksOf(response)) {
        position += chunk.length;
        text = (text + decoder.decode(chunk, { stream: true })).slice(-KEPT);
        draw();
      }
      return;
    } catch (cause) {
      const error = errorOf(cause);
      if (error.code !== "daemon_unreachable") return show({ error });
      await sleep(RECONNECT_MS);
    }
  }
}

export function Log({ id, isLive }: { id: string; isLive: boolean }) {
  const [{ text, isCut, error }, show] = useState<LogState>({});
  const box = useRef<HTMLPreElement>(null);
  const isAtEnd = useRef(true);
  useEffect(() => {
    const leaving = new AbortController();
    void follow(id, leaving.signal, show);
    return () => leaving.abort();
  }, [id]);
  useLayoutEffect(() => {
    if (isAtEnd.current) box.current?.scrollTo(0, box.current.scrollHeight);
  });
  if (error)
    return (
      <Empty title={error.message}>
        <Prose text={error.hint} />
      </Empty>
    );
  if (text === undefined) return <Loading what="its log" />;
  if (text === "") return <Empty title={isLive ? "It has printed nothing yet." : "It printed nothing."} />;
  const noteScroll = ({
    currentTarget: { scrollTop, scrollHeight, clientHeight },
  }: {
    currentTarget: HTMLElement;
  }) => {
    isAtEnd.current = scrollHeight - scrollTop - clientHeight < 24;
  };
  return (
    <>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: the log scrolls, so the keyboard has to reach it. */}
      <pre ref={box} class="log" role="log" aria-live="off" tabIndex={0} onScroll={noteScroll}>
        {text}
      </pre>
      {isCut && (
        <p class="foot">
          <Prose text={`This is its end. \`hotdesk logs ${id}\` prints all that is kept.`} />
        </p>
      )}
    </>
  );
}
