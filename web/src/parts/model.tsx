/** One row of the Models view. */
import { useState } from "preact/hooks";
import type { ErrorJson, ModelJson, StatusJson, WorkloadJson } from "../../../src/api/answers.js";
import { formatList } from "../../../src/common/format.js";
import { begin, errorOf, send, workloadPath } from "../api.js";
import { formatSpan, formatTime, joined, placeOf, sizeOf } from "../format.js";
import { useLive } from "../live.js";
import { recordLink } from "../route.js";
import { type Action, ActionButton, refusalOf, ShortfallDialog } from "./actions.js";
import { Dialog } from "./dialog.js";
import { Prose } from "./states.js";
import { State } from "./workload.js";
import { unparkAction } from "./workload-actions.js";

const CHOICES = { replace: "Replace", best_effort: "Best effort", cancel: "Cancel" };
const LOOPBACK = /^(localhost|127\.[\d.]+|\[::1\])$/;

/** The dialog is the consent that `replace` asks for, to do what it `showed` and no more. */
function requestLoad(name: string, on_conflict: string, showed: ErrorJson | undefined): Promise<Response> {
  const { holders = [], would_park: may_park = [] } = showed ?? {};
  const may_end = holders.flatMap(({ id }) => (may_park.includes(id) ? [] : id));
  return send(`/models/${encodeURIComponent(name)}/load`, {
    body: { on_conflict, may_park, may_end, detach: true },
  });
}

/** The gateway as this browser can reach it. From another machine, an address on loopback is of no use. */
function gatewayUrlOf({ listen }: StatusJson): string | undefined {
  const isLocal = LOOPBACK.test(location.hostname);
  return listen
    .map((url) => url.replace(/\/\/(0\.0\.0\.0|\[::\]):/, `//${location.hostname}:`))
    .find((url) => isLocal || !LOOPBACK.test(new URL(url).hostname));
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
    <Dialog title={`${name} does not fit right now`} choices={choices} onClose={onClose}>
      <p>
        <Prose text={error.message} />{" "}
        {owners.length > 0 && <strong>Some of that work belongs to {formatList(owners)}.</strong>}
      </p>
      {actions.length === 1 ? (
        <p class="soft">
          Only its owner or an admin can stop that work. A request to the model would wait in the queue.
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

function LastFailure({ id, message, at }: NonNullable<ModelJson["last_failure"]>) {
  const { me } = useLive();
  const [cause = "", ...output] = message.split("\n");
  return (
    <div class="notice bad below">
      <p class="line">
        <strong>Failed on {formatTime(at)}</strong>
        {id && (!me.system_wide || me.scope === "admin") && (
          <a class="end" href={recordLink(id)}>
            Show the log
          </a>
        )}
      </p>
      <p>
        <Prose text={cause} />
      </p>
      {output.length > 0 && <pre class="quoted">{output.join("\n")}</pre>}
    </div>
  );
}

/** `workload` is the model's live one, if it has any. */
export function Model({ model, workload }: { model: ModelJson; workload: WorkloadJson | undefined }) {
  const { status, me, refresh } = useLive();
  const [refusal, setRefusal] = useState<ErrorJson>();
  const { name, state, id, claim, size_source, last_failure, page_path } = model;
  const load = (onConflict: string) =>
    requestLoad(name, onConflict, refusal).then(refresh, (cause) => {
      if (errorOf(cause).code !== "cancelled") setRefusal(errorOf(cause));
    });
  const isLoading = state === "queued" || state === "starting";
  const actionOf = (): Action | undefined => {
    const mayUnload = me.scope === "admin" || (me.scope === "submit" && !me.system_wide);
    if (workload?.awaits_unpark) return mayUnload ? unparkAction(workload) : undefined;
    if (state === "unloaded" || state === "sleeping")
      return mayUnload || me.scope === "submit"
        ? { label: "Load", fullLabel: `Load ${name}`, run: () => load("fail") }
        : undefined;
    const [label, fullLabel] = isLoading
      ? ["Cancel", `Cancel loading ${name}`]
      : ["Unload", `Unload ${name}`];
    return mayUnload ? { label, fullLabel, run: () => begin(workloadPath(name, "/stop")) } : undefined;
  };
  const facts = [
    model.engine,
    size_source === "unknown"
      ? "size not known yet"
      : `${sizeOf(claim)}${size_source === "config" ? "" : ` (${size_source})`}`,
    workload && placeOf(workload, status),
    model.is_on_cpu && "answering from the CPU",
    model.pinned && "pinned",
    model.ttl_seconds > 0 && `unloads after ${formatSpan(model.ttl_seconds * 1000)} idle`,
    model.aliases.length > 0 && `also called ${formatList(model.aliases)}`,
  ];
  // The gateway lets only an admin past an engine's inference routes.
  const gatewayUrl = page_path && me.scope === "admin" && gatewayUrlOf(status);
  const isMoving = isLoading || state === "stopping";
  const obstacle = !isMoving && status.pauses.length === 0 && model.cannot_start;
  const close = () => setRefusal(undefined);
  return (
    <li class="lease" aria-label={name}>
      <span class="lead">
        {id ? (
          <a class="name" href={recordLink(id)}>
            <bdi>{name}</bdi>
          </a>
        ) : (
          <bdi class="name">{name}</bdi>
        )}
        <State state={workload?.awaits_unpark ? "parked" : state} />
      </span>
      <span class="detail soft">{joined(facts)}</span>
      <span class="act">
        {gatewayUrl && (
          <a
            href={gatewayUrl + page_path}
            target="_blank"
            rel="noreferrer"
            aria-label={`Open web UI of ${name}`}
          >
            Open web UI
          </a>
        )}
        <ActionButton action={actionOf()} />
      </span>
      {obstacle && obstacle !== last_failure?.message && (
        <p class="below soft small">
          <Prose text={obstacle.split("\n")[0] ?? ""} />
        </p>
      )}
      {isMoving && (
        <p class="below progress small" role="status">
          <progress />
          <span>
            <Prose text={workload?.message ?? ""} />
          </span>
        </p>
      )}
      {last_failure && <LastFailure {...last_failure} />}
      {refusal &&
        (refusal.recommended_actions ? (
          <Conflict name={name} error={refusal} retry={load} onClose={close} />
        ) : (
          <ShortfallDialog {...refusalOf(refusal)} onClose={close} />
        ))}
    </li>
  );
}
