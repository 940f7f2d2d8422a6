import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { ErrorJson } from "../../../src/api/answers.js";
import { terminalText } from "../../../src/common/terminal-text.js";
import { logStartIn, positionAfter } from "../../../src/system/log-position.js";
import { errorOf, send, workloadPath } from "../api.js";
import { pollWhileVisible } from "../poll.js";
import { Empty, Loading, Prose } from "./states.js";

const KEPT = 128 * 1024;
/** An ended workload's log can still grow: its last lines may be late, and a model's launches share one log. */
const POLL_MS = { live: 500, ended: 3000 };

interface LogState {
  text?: string;
  isCut?: boolean;
  error?: ErrorJson;
}

/** A cut falls anywhere, so what is left of its line is dropped. A progress bar's lines end in a carriage return. */
const fromWholeLine = (output: string): string => output.replace(/^[^\r\n]*(\r\n?|\n)(?=\s*\S)/, "");

/** Each call of the result reads what has been added to the log, also across a restart of the daemon. */
function logReader(id: string, show: (state: LogState) => void): () => Promise<void> {
  let decoder = new TextDecoder();
  let [output, position, isCut, isShown] = ["", 0, false, false];
  const read = async () => {
    const asked = position;
    const response = await send(workloadPath(id, `/logs?from=${asked}&tail=${KEPT}`));
    const bytes = await response.arrayBuffer();
    // Another read has overtaken this one.
    if (asked !== position) return;
    const start = logStartIn(Object.fromEntries(response.headers));
    const from = positionAfter(start, 0);
    if (isShown && from === position && bytes.byteLength === 0) return;
    // The log has grown by more than is kept, or has been replaced.
    if (from !== position) [output, isCut, decoder] = ["", from > 0, new TextDecoder()];
    position = positionAfter(start, bytes.byteLength);
    output += decoder.decode(bytes, { stream: true });
    if (output.length > KEPT) [output, isCut] = [output.slice(-KEPT), true];
    show({ text: terminalText(isCut ? fromWholeLine(output) : output), isCut });
    isShown = true;
  };
  return () =>
    read().catch((cause) => {
      const error = errorOf(cause);
      if (error.code === "daemon_unreachable") return;
      show({ error });
      isShown = false;
    });
}

export function Log({ id, isLive }: { id: string; isLive: boolean }) {
  const [{ text, isCut, error }, show] = useState<LogState>({});
  const box = useRef<HTMLPreElement>(null);
  const isAtEnd = useRef(true);
  const read = useMemo(() => logReader(id, show), [id]);
  useEffect(() => pollWhileVisible(read, isLive ? POLL_MS.live : POLL_MS.ended), [read, isLive]);
  useLayoutEffect(() => {
    if (isAtEnd.current) box.current?.scrollTo(0, box.current.scrollHeight);
  });
  if (error)
    return (
      <Empty title={error.message}>
        <Prose text={error.hint} />
      </Empty>
    );
  if (text === undefined) return <Loading what="the log" />;
  if (text.trim() === "")
    return <Empty title={isLive ? "There is no output yet." : "There was no output."} />;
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
          <Prose text={`Only the end of the log is shown. \`hotdesk logs ${id}\` prints all of it.`} />
        </p>
      )}
    </>
  );
}
