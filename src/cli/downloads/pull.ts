/**
 * `hotdesk pull`. A user's own models are downloaded by the command, so that its variables count and no daemon has to
 * run. A shared daemon downloads by itself, as its files have to be on its machine and belong to its models' user.
 */
import type { ErrorJson, ModelJson, StatusJson } from "../../api/answers.js";
import type { PulledJson, PullProgressJson, PullsJson } from "../../api/routes/pulls.js";
import { connectionLost, HotdeskError, isUnreachable } from "../../client/errors.js";
import { Transport } from "../../client/transport.js";
import { assert, fail } from "../../common/problem.js";
import { findConfigFile, loadConfig } from "../../config/config.js";
import { type Room, roomOf } from "../../downloads/best-fit.js";
import { deleteFromCache } from "../../downloads/cache-writes.js";
import { explainDiskError } from "../../downloads/disk.js";
import { ggufToPull, type HubFiles } from "../../downloads/hub-name.js";
import { hubTokenOf } from "../../downloads/hub-token.js";
import { hubUrlOf } from "../../downloads/hub-variables.js";
import type { Reporter } from "../../downloads/progress.js";
import { isPulled, recordPull } from "../../downloads/pulled.js";
import { pollUntil } from "../../system/time.js";
import { tryGet } from "../../system/try.js";
import type { JsonFlag } from "../commands/options.js";
import { FAILED } from "../exit-codes.js";
import { note, print } from "../output/print.js";
import { hasLlamaServer, offerEngine } from "./engine-offer.js";
import { withProgress } from "./progress-display.js";

const LISTED_TIMEOUT_MS = 30_000;

/** Undefined if no daemon runs. */
const askIfRunning = <T>(daemon: Transport, path: string): Promise<T | undefined> =>
  daemon.get<T>(path).catch((error) => (isUnreachable(error) ? undefined : Promise.reject(error)));

async function roomFor(daemon: Transport): Promise<Room> {
  const pulls = await askIfRunning<PullsJson>(daemon, "/pulls");
  if (pulls) return { cardsMib: pulls.cards_mib, hostMib: pulls.host_mib };
  const { offlineState } = await import("../setup/offline-state.js");
  // A fault in the config is for `serve` to tell.
  const config = tryGet(() => loadConfig(findConfigFile(undefined))) ?? loadConfig({ file: undefined });
  return roomOf(await offlineState({ ...config, recipes: [] }));
}

async function pullHere(daemon: Transport, wanted: HubFiles, reporter: Reporter): Promise<string> {
  const room = (wanted.quant ?? wanted.file) ? undefined : await roomFor(daemon);
  const { download } = await import("../../downloads/download.js");
  const gguf = await download({ ...wanted, room, isPull: true }, process.env, reporter);
  assert(gguf, "a download of a GGUF model gives its files");
  try {
    const { name, unused } = recordPull(daemon.home, wanted, gguf);
    await deleteFromCache({ paths: unused }, process.env);
    return name;
  } catch (error) {
    return explainDiskError(error, "HOTDESK_HOME");
  }
}

/** Resolves to false if no daemon runs. One that does watches the records of pulled models. */
async function untilListed(daemon: Transport, name: string): Promise<boolean> {
  let isRunning = true;
  let configError: string | null = null;
  const isSettled = async () => {
    const answer = await askIfRunning<{ models: ModelJson[] }>(daemon, "/models");
    isRunning = answer !== undefined;
    if (!answer || answer.models.some((model) => [model.name, ...model.aliases].includes(name))) return true;
    configError = (await askIfRunning<StatusJson>(daemon, "/status?max_queued=0"))?.config_error ?? null;
    return configError !== null;
  };
  if ((await pollUntil(isSettled, { timeoutMs: LISTED_TIMEOUT_MS })) && configError === null)
    return isRunning;
  return fail(
    "invalid_config",
    `${name} is downloaded, but the daemon does not list it.${configError ? `\n${configError}` : ""}`,
    configError
      ? "It will be listed once the config is corrected."
      : "Restart the daemon, or see `hotdesk logs`.",
  );
}

async function pullThere(daemon: Transport, name: string, reporter: Reporter): Promise<string> {
  // A token is not sent to another machine.
  const token = daemon.remote ? undefined : hubTokenOf(process.env);
  const body = { name, ...(token && { token, endpoint: hubUrlOf(process.env) }) };
  for await (const { event, data } of await daemon.events("POST", "/pulls", { body })) {
    if (event === "result") return (data as PulledJson).name;
    if (event === "error") throw new HotdeskError((data as { error: ErrorJson }).error);
    if (event === "note") reporter.onNote((data as { message: string }).message);
    if (event === "progress") {
      const { file, digest, done_bytes: doneBytes, total_bytes: totalBytes } = data as PullProgressJson;
      reporter.onProgress({ file, digest, doneBytes, totalBytes });
    }
  }
  throw connectionLost();
}

/** For `serve --pull`, which has to start without a network once the model is there. */
export async function pullUnlessThere(home: string, typed: string): Promise<void> {
  const wanted = ggufToPull(typed);
  if (!isPulled(home, wanted))
    await withProgress((reporter) => pullHere(new Transport(home), wanted, reporter));
}

export async function pull(
  daemon: Transport,
  typed: string,
  options: JsonFlag & { yes?: boolean },
): Promise<void> {
  const wanted = ggufToPull(typed);
  const { isShared, remote } = daemon;
  const lacksEngine = () => !remote && !hasLlamaServer(isShared);
  // The question comes first, so that no one has to sit through the download to answer it.
  const mayFetch = !isShared || process.getuid?.() === 0;
  if (lacksEngine() && mayFetch && (await offerEngine(isShared, options)) === "failed")
    process.exitCode = FAILED;
  const name = await withProgress((reporter) =>
    isShared ? pullThere(daemon, typed, reporter) : pullHere(daemon, wanted, reporter),
  );
  const listed = isShared || (await untilListed(daemon, name));
  if (lacksEngine())
    note(
      `It needs llama-server, and there is none. \`${isShared ? "sudo " : ""}hotdesk engine fetch\` fetches llama.cpp.`,
    );
  print(options, { name, listed }, () =>
    listed
      ? `${name} is pulled, and the daemon serves it.`
      : `${name} is pulled. Serve it with \`hotdesk serve\`.`,
  );
}
