import { useState } from "preact/hooks";
import type { ErrorJson, ModelJson } from "../../../src/api/answers.js";
import { ApiError, ask, errorOf, eventsOf, send, workloadPath } from "../api.js";
import { formatSpan, placeOf, sizeOf } from "../format.js";
import { useAnswer, useLive } from "../live.js";
import { Refusal, useAction } from "../parts/actions.js";
import { Dialog } from "../parts/dialog.js";
import { Await, Empty, Prose } from "../parts/states.js";
import { State } from "../parts/workload.js";
import { recordLink } from "../route.js";

const CHOICES = { replace: "Replace", best_effort: "Best effort", cancel: "Cancel" };

/** The dialog is the consent that `replace` asks for, to do what it `showed` and no more. */
async function load(name: string, on_conflict: string, showed: ErrorJson | undefined): Promise<void> {
  const { holders = [], would_park: may_park = [] } = showed ?? {};
  const body = {
    on_conflict,
    may_park,
    may_end: holders.flatMap(({ id }) => (may_park.includes(id) ? [] : id)),
  };
  const response = await send(`/models/${encodeURIComponent(name)}/load`, {
    body,
    accept: "text/event-stream",
  });
  for await (const { event, data } of eventsOf(response))
    if (event === "error") throw new ApiError((data as { error: ErrorJson }).error);
}

function Conflict(props: { name: string; error: ErrorJson; retry(choice: string): void; onClose(): void }) {
  const { name, error, retry, onClose } = props;
  const { me } = useLive();
  const actions = error.recommended_actions ?? [];
  const choices = actions.map(({ type }) => ({
    label: CHOICES[type],
    isDestructive: type === "replace",
    ...(type !== "cancel" && { act: () => retry(type) }),
  }));
  const owners = [
    ...new Set(
      error.holders?.flatMap(({ kind, owner }) => (kind === "model" || owner === me.user ? [] : owner)),
    ),
  ];
  return (
    <Dialog title={`There is no room for ${name}`} choices={choices} onClose={onClose}>
      <p>
        <Prose text={error.message} />{" "}
        {owners.length > 0 && <strong>Some of that is the work of {owners.join(" and ")}.</strong>}
      </p>
      {actions.length === 1 ? (
        <p class="soft">
          Only its owner or an admin can end what is in the way. A request to the model waits for its turn.
        </p>
      ) : (
        <dl class="options">
          {actions.slice(0, -1).map(({ type, label }) => (
            <div key={type}>
              <dt>{CHOICES[type]}</dt>
              <dd>{label}.</dd>
            </div>
          ))}
        </dl>
      )}
    </Dialog>
  );
}

function Model({ model }: { model: ModelJson }) {
  const { status, me, progress } = useLive();
  const [isLoading, setIsLoading] = useState(false);
  const [error, setError] = useState<ErrorJson>();
  const unloading = useAction();
  const { name, state, id, claim, size_source } = model;
  const workload = status.workloads.find((one) => one.id === id);
  const start = async (onConflict: string) => {
    setIsLoading(true);
    await load(name, onConflict, error).catch(
      (cause) => errorOf(cause).code === "cancelled" || setError(errorOf(cause)),
    );
    setIsLoading(false);
  };
  const isMoving = isLoading || ["queued", "starting", "stopping"].includes(state);
  const canLoad = state === "unloaded" || state === "sleeping";
  const mayUnload = me.scope === "admin" || (me.scope === "submit" && !me.system_wide);
  // A button that went away for a moment would take the keyboard's focus with it.
  const may = mayUnload || (me.scope === "submit" && (canLoad || isLoading || error !== undefined));
  const press = () =>
    canLoad
      ? isLoading || start("fail")
      : unloading.act(() => ask(workloadPath(name, "/stop"), { body: {} }));
  const facts = [
    model.engine,
    size_source === "unknown"
      ? "size not known yet"
      : `${sizeOf(claim)}${size_source === "config" ? "" : `, ${size_source}`}`,
    workload && placeOf(workload, status),
    model.pinned && "pinned",
    model.ttl_seconds > 0 && `unloads after ${formatSpan(model.ttl_seconds * 1000)} idle`,
    model.aliases.length > 0 && `also ${model.aliases.join(", ")}`,
  ];
  const close = () => setError(undefined);
  const verb = canLoad ? "Load" : "Unload";
  return (
    <li aria-label={name}>
      <span class="lead">
        {id ? (
          <a class="name" href={recordLink(id)}>
            <bdi>{name}</bdi>
          </a>
        ) : (
          <bdi class="name">{name}</bdi>
        )}
        <State state={state} />
      </span>
      <span class="detail soft">{facts.filter(Boolean).join(" · ")}</span>
      <span class="act">
        {may && (
          <button
            type="button"
            aria-label={`${verb} ${name}`}
            aria-disabled={canLoad ? isLoading : unloading.isBusy}
            onClick={press}
          >
            {verb}
          </button>
        )}
      </span>
      {model.cannot_start && !isMoving && status.pauses.length === 0 && (
        <p class="progress soft">{model.cannot_start}</p>
      )}
      {isMoving && (
        <p class="progress" role="status">
          <progress />
          {(id && progress.get(name)?.message) || workload?.message || `Asking for ${name}.`}
        </p>
      )}
      {error &&
        (error.recommended_actions ? (
          <Conflict name={name} error={error} retry={start} onClose={close} />
        ) : (
          <Refusal error={error} onClose={close} />
        ))}
      {unloading.refusal}
    </li>
  );
}

function PauseSwitch() {
  const { status, me } = useLive();
  const { isBusy, act, refusal } = useAction();
  const isPaused = status.pauses.length > 0;
  if (me.scope !== "admin") return null;
  return (
    <>
      <label class="switch end">
        <span class="soft small">Unloads every model, and starts nothing</span>
        <strong>Pause</strong>
        <button
          type="button"
          role="switch"
          aria-label="Pause"
          aria-checked={isPaused}
          aria-busy={isBusy}
          onClick={() => act(() => ask(isPaused ? "/resume" : "/pause", { body: {} }))}
        />
      </label>
      {refusal}
    </>
  );
}

export function Models() {
  const asked = useAnswer<{ models: ModelJson[] }>("/models", useLive().revision);
  return (
    <>
      <div class="line heading">
        <h1>Models</h1>
        <PauseSwitch />
      </div>
      <section class="panel">
        <Await asked={asked} what="the models">
          {({ models }) =>
            models.length === 0 ? (
              <Empty title="No model is configured.">
                <Prose text="`hotdesk init FOLDER` finds the models in a folder, and writes a config for them." />
              </Empty>
            ) : (
              <ul class="rows models">
                {models.map((model) => (
                  <Model key={model.name} model={model} />
                ))}
              </ul>
            )
          }
        </Await>
      </section>
    </>
  );
}
