/** Buttons that change something, and say so when that fails. */
import { useState } from "preact/hooks";
import type { ErrorJson, WorkloadJson } from "../../../src/api/answers.js";
import { ask, errorOf, workloadPath } from "../api.js";
import { mayManage, useLive } from "../live.js";
import { Dialog } from "./dialog.js";
import { Prose } from "./states.js";

export const Refusal = ({ error, onClose }: { error: ErrorJson; onClose(): void }) => (
  <Dialog title="That did not work" choices={[{ label: "Close" }]} onClose={onClose}>
    <p class="quoted">{error.message}</p>
    <p class="soft">
      <Prose text={error.hint} />
    </p>
  </Dialog>
);

/** A button that is busy is not disabled, as that would drop the keyboard's focus. */
export function useAction() {
  const [isBusy, setIsBusy] = useState(false);
  const [error, setError] = useState<ErrorJson>();
  const act = async (action: () => Promise<unknown>) => {
    if (isBusy) return;
    setIsBusy(true);
    await action().catch((cause) => setError(errorOf(cause)));
    setIsBusy(false);
  };
  return { isBusy, act, refusal: error && <Refusal error={error} onClose={() => setError(undefined)} /> };
}

export function Extend({ workload }: { workload: WorkloadJson }) {
  const { me, status } = useLive();
  const { isBusy, act, refusal } = useAction();
  const { id, name, kind, state, expires_at } = workload;
  if (workload.host !== status.host) return null;
  if (kind === "model" || state !== "running" || !expires_at || !mayManage(me, workload)) return null;
  const extend = () => act(() => ask(workloadPath(id, "/extend"), { body: { by: "1h" } }));
  return (
    <>
      <button type="button" aria-label={`Extend ${name} by an hour`} aria-disabled={isBusy} onClick={extend}>
        Extend 1h
      </button>
      {refusal}
    </>
  );
}

export function Stop({ workload }: { workload: WorkloadJson }) {
  const { me } = useLive();
  const { isBusy, act, refusal } = useAction();
  const [isAsking, setIsAsking] = useState(false);
  const { id, name, owner, state } = workload;
  if (state === "ended" || !mayManage(me, workload)) return null;
  const stop = () => act(() => ask(workloadPath(id, "/stop"), { body: {} }));
  return (
    <>
      <button type="button" aria-disabled={isBusy} onClick={() => setIsAsking(!isBusy)}>
        {isBusy ? "Stopping…" : "Stop"}
      </button>
      {isAsking && (
        <Dialog
          title={`Stop ${name}?`}
          choices={[{ label: "Stop it", isDestructive: true, act: stop }, { label: "Leave it" }]}
          onClose={() => setIsAsking(false)}
        >
          <p>
            {owner !== me.user && `It belongs to ${owner}. `}
            {state === "queued" ? "It leaves the queue." : "What it has not saved is lost."}
          </p>
        </Dialog>
      )}
      {refusal}
    </>
  );
}
