/** Routes that pull models from the Hugging Face hub, and remove them. */
import { z } from "zod";
import { problemOf } from "../../common/problem.js";
import { liveNamed } from "../../daemon/lookup.js";
import { roomOf } from "../../downloads/best-fit.js";
import { ggufToPull, MAX_NAME_CHARACTERS } from "../../downloads/hub-name.js";
import { MAX_TOKEN_CHARACTERS } from "../../downloads/hub-token.js";
import { USUAL_HUB } from "../../downloads/hub-variables.js";
import type { DownloadProgress } from "../../downloads/progress.js";
import { findPulled, pulledModels } from "../../downloads/pulled.js";
import * as answers from "../answers.js";
import { text } from "../fields.js";
import { type AddRoute, type ApiContext, STREAMED } from "../route.js";
import { openEventStream } from "../streams.js";
import { errorJson } from "../views/workload.js";

const pullRequest = z.strictObject({
  name: text(MAX_NAME_CHARACTERS).describe(
    "The model to download: OWNER/REPO[:QUANT], or the URL of a repository or a GGUF file.",
  ),
  token: text(MAX_TOKEN_CHARACTERS)
    .regex(/^[!-~]+$/, "It contains characters that are not valid in a token")
    .optional()
    .describe("A Hugging Face token to use instead of the daemon's own. hotdesk does not store it."),
  endpoint: text(MAX_NAME_CHARACTERS)
    .default(USUAL_HUB)
    .describe(
      "The URL of the hub that the token is for. A daemon that downloads from a different hub ignores the token.",
    ),
});

const pulls = z.object({
  models: z.array(z.string()),
  cards_mib: z.array(z.number()).describe("The most VRAM that a model could get on each GPU."),
  host_mib: z.number(),
});
const pulled = z.object({ name: z.string() });
const removed = pulled.extend({
  freed_bytes: z.number(),
  unfinished: z
    .literal(true)
    .optional()
    .describe("Set if only an unfinished download of this repository was deleted."),
});

export type PullsJson = z.infer<typeof pulls>;
export type PulledJson = z.infer<typeof pulled>;
export type RemovedJson = z.infer<typeof removed>;
export type PullProgressJson = z.infer<typeof answers.fileProgress>;

const progressJson = ({ file, digest, doneBytes, totalBytes }: DownloadProgress): PullProgressJson => ({
  file,
  digest,
  done_bytes: doneBytes,
  total_bytes: totalBytes,
});

export function pullRoutes(route: AddRoute, { daemon }: ApiContext): void {
  const { home } = daemon.parts.store;

  route("GET", "/pulls", {
    summary: "Lists the pulled models, and the memory sizes that hotdesk uses to choose a quantisation",
    answer: pulls,
    async handle() {
      await daemon.firstReading();
      await daemon.refresh(60_000);
      const { cardsMib, hostMib } = roomOf(daemon.state);
      return { models: pulledModels(home).map(({ name }) => name), cards_mib: cardsMib, host_mib: hostMib };
    },
  });
  route("GET", "/downloads", {
    summary: "Lists the model downloads in progress, whether a pull or a request started them",
    answer: answers.downloads,
    handle: () => ({
      downloads: [...daemon.downloads.underWay].map(({ name, progress }) => ({
        name,
        progress: progress ? progressJson(progress) : null,
      })),
    }),
  });
  route("POST", "/pulls", {
    summary:
      "Downloads a GGUF model, and responds once it is in the model list. With `Accept: text/event-stream`, sends `note` and `progress` events and then a `result` or an `error`",
    adminOnly: "pull a model",
    input: pullRequest,
    answer: pulled,
    async handle({ input: { name, token, endpoint }, request, reply, signal, actor, audit }) {
      audit(`asked to pull ${ggufToPull(name).repository}`);
      const stream = request.headers.accept?.includes("text/event-stream")
        ? openEventStream(reply)
        : undefined;
      const pulling = daemon.downloads.pull(name, {
        token: token === undefined ? undefined : { value: token, endpoint },
        signal,
        onNote: (message) => stream?.send("note", { message }),
        onProgress: (progress) => stream?.send("progress", progressJson(progress)),
      });
      if (!stream) return { name: await pulling };
      await pulling.then(
        (listed) => stream.send("result", { name: listed }),
        (error) => stream.send("error", { error: errorJson(daemon, problemOf(error), actor) }),
      );
      stream.end();
      return STREAMED;
    },
  });
  route("DELETE", "/pulls/{id}", {
    summary: "Stops a pulled model, removes it from the model list, and deletes its files",
    adminOnly: "remove a model",
    answer: removed,
    async handle({ id, audit }) {
      const left = await daemon.downloads.removeUnfinished(id);
      if (left) {
        audit(`removed an unfinished download of ${left.repository}`);
        return { name: left.repository, freed_bytes: left.freedBytes, unfinished: true as const };
      }
      const model = findPulled(home, id);
      const { name } = model;
      audit(`removed ${name}`);
      await daemon.settled();
      const live = liveNamed(daemon, name).filter(({ kind }) => kind === "model");
      await daemon.stop(live, true, "as it is being removed", [daemon.findModel(name)?.spec.name ?? name]);
      return { name, freed_bytes: await daemon.downloads.remove(model) };
    },
  });
}
