import type { ModelJson, WorkloadJson } from "../../../src/api/answers.js";
import { begin } from "../api.js";
import { useAnswer, useLive } from "../live.js";
import { type Action, ActionButton } from "../parts/actions.js";
import { Downloads } from "../parts/downloads.js";
import { Model } from "../parts/model.js";
import { Requests } from "../parts/requests.js";
import { Await, Empty, Prose } from "../parts/states.js";

const PAUSE: Action = {
  label: "Pause machine",
  question: {
    title: "Pause this machine?",
    body: "hotdesk unloads every model from the GPUs, and parks the jobs and sessions that allow it. Other work keeps running. No job or session starts, and no model loads onto a GPU, until you press Resume.",
    verb: "Pause",
    isDestructive: true,
  },
  run: () => begin("/pause"),
};
const RESUME: Action = { label: "Resume", run: () => begin("/resume") };

export function Models() {
  const { status, me, revision } = useLive();
  const asked = useAnswer<{ models: ModelJson[] }>("/models", revision);
  // The status leaves out a model that is far back in the queue.
  const live = useAnswer<{ workloads: WorkloadJson[] }>("/workloads?kind=model", revision).answer?.workloads;
  return (
    <>
      <div class="line heading">
        <h1>Models</h1>
        <span class="end">
          {me.scope === "admin" && <ActionButton action={status.pauses.length > 0 ? RESUME : PAUSE} />}
        </span>
      </div>
      <Downloads />
      <section class="panel">
        <Await asked={asked} what="the models">
          {({ models }) =>
            models.length === 0 ? (
              <Empty title="There are no models yet.">
                <Prose text="Download one with `hotdesk pull OWNER/REPO`, or run `hotdesk init FOLDER` to use the models in a folder." />
              </Empty>
            ) : (
              <ul class="rows models">
                {models.map((model) => (
                  <Model key={model.name} model={model} workload={live?.find(({ id }) => id === model.id)} />
                ))}
              </ul>
            )
          }
        </Await>
      </section>
      {Boolean(asked.answer?.models.length) && <Requests />}
    </>
  );
}
