/** Downloads from the Hugging Face hub for the daemon. A child does the work, as the models' user. */

import { fail, firstLineOf, messageOf } from "../../common/problem.js";
import type { State } from "../../core/index.js";
import { roomOf } from "../../downloads/best-fit.js";
import { DOWNLOAD_PROCESS, runCacheTask } from "../../downloads/cache-child.js";
import type { Deletion, DownloadRequest } from "../../downloads/cache-task.js";
import { formatHubName, ggufToPull, type HubFiles } from "../../downloads/hub-name.js";
import { isSameHub } from "../../downloads/hub-variables.js";
import type { DownloadProgress, Reporter } from "../../downloads/progress.js";
import {
  type DownloadedGguf,
  type PulledModel,
  recordPull,
  removePulled,
  removeUnfinished,
} from "../../downloads/pulled.js";
import { type Caller, SharedTasks } from "../../downloads/shared-tasks.js";
import type { Command } from "../../drivers/driver.js";
import { asUser } from "../../drivers/launcher.js";
import { pollUntil } from "../../system/time.js";
import type { Parts } from "../parts.js";

export type { DownloadProgress } from "../../downloads/progress.js";
export type DownloadOptions = Caller;

/** A caller's token, and the address of the hub that it is for. */
interface HubToken {
  value: string;
  endpoint: string;
}

type Variables = Record<string, string>;

const LIMITS = { running: 3, waiting: 32 };
const FIRST_READING_MS = 30_000;
/** The variables that bear on a download. A model's others, such as LD_PRELOAD, are not meant for Node. */
const RELEVANT = /^(HF_|HUGGING_?FACE_|(HOME|XDG_CACHE_HOME|NODE_EXTRA_CA_CERTS|(https?|no)_proxy)$)/i;

export class Downloads {
  /** Reads the config again, and resolves once it is in force. */
  reload: () => Promise<void> = () => Promise.resolve();
  /** By its name or an alias, as the config may list a pulled model under either. */
  isListed = (name: string): boolean => this.state.models.has(name);
  /** The downloads that are running. `progress` is of the file that is being fetched. */
  readonly underWay = new Set<{ name: string; progress?: DownloadProgress }>();
  /** Removals take turns, or two models would each leave their projector to the other. */
  private lastRemoval: Promise<unknown> = Promise.resolve();
  private readonly tasks = new SharedTasks<DownloadedGguf | null>(LIMITS);

  constructor(
    readonly parts: Parts,
    readonly state: State,
  ) {}

  /** Resolves to the model's name, once the daemon lists it. `token` is used in place of the daemon's own, if it is for the daemon's hub. */
  async pull(typed: string, options: DownloadOptions & { token?: HubToken | undefined }): Promise<string> {
    const { state, parts } = this;
    const wanted = ggufToPull(typed);
    const isRead = () => state.sensors.gpu.finished > 0 && state.sensors.host.finished > 0;
    await pollUntil(isRead, { timeoutMs: FIRST_READING_MS });
    const { token, onNote } = options;
    const env = token && isSameHub(token.endpoint, parts.users.inherited) ? { HF_TOKEN: token.value } : {};
    if (token && !env.HF_TOKEN)
      onNote?.("Your token is not used, as the daemon's HF_ENDPOINT names a different server than yours.");
    const gguf = await this.download({ ...wanted, room: roomOf(state), isPull: true }, env, options);
    if (!gguf) fail("download_failed", `The download of ${wanted.repository} gave no model.`, "Try again.");
    const { name, unused } = recordPull(parts.store.home, wanted, gguf);
    await this.reload();
    if (!this.isListed(name))
      fail(
        "invalid_config",
        `${name} is downloaded, but the daemon does not list it.`,
        "It will be listed once the config is corrected: see `hotdesk status`.",
      );
    await this.delete({ paths: unused }).catch((error) => parts.journal.warn(messageOf(error)));
    return name;
  }

  /** `env` has the model's own variables. */
  async fetch(files: HubFiles, env: Variables, options: DownloadOptions): Promise<void> {
    await this.download(files, env, options);
  }

  /** For a model that has been stopped. Resolves to the bytes freed, once the daemon no longer lists it. */
  async remove(pulled: PulledModel): Promise<number> {
    const removal = this.lastRemoval.then(() =>
      removePulled(this.parts.store.home, pulled, (deletion) => this.delete(deletion)),
    );
    this.lastRemoval = removal.catch(() => undefined);
    const freedBytes = await removal;
    await this.reload();
    return freedBytes;
  }

  removeUnfinished(typed: string): ReturnType<typeof removeUnfinished> {
    return removeUnfinished(this.parts.store.home, typed, (deletion) => this.delete(deletion));
  }

  close(): void {
    this.tasks.close();
  }

  private download(request: DownloadRequest, env: Variables, options: DownloadOptions) {
    const { journal } = this.parts;
    const { repository, quant, file, format, room, isPull } = request;
    const command = this.commandWith(env);
    const name = formatHubName(request);
    const work = async (reporter: Reporter, signal: AbortSignal) => {
      const onNote = (message: string) => {
        journal.write(`${name}: ${message}`);
        reporter.onNote(message);
      };
      const listed: { name: string; progress?: DownloadProgress } = { name };
      const onProgress = (progress: DownloadProgress) => {
        listed.progress = progress;
        reporter.onProgress(progress);
      };
      this.underWay.add(listed);
      journal.write(`Downloading ${name}.`);
      try {
        const outcome = await runCacheTask(
          command,
          { type: "download", request },
          { onProgress, onNote },
          signal,
        );
        journal.write(`Downloaded ${name}.`);
        return outcome.type === "downloaded" ? outcome.gguf : null;
      } catch (error) {
        if (signal.aborted) journal.write(`The download of ${name} was cancelled.`);
        else journal.warn(`The download of ${name} has failed. ${firstLineOf(messageOf(error))}`);
        throw error;
      } finally {
        this.underWay.delete(listed);
      }
    };
    const choice = file ?? quant?.toUpperCase() ?? (room ? "best" : "default");
    return this.tasks.join(JSON.stringify([repository, choice, format, isPull, command.env]), work, options);
  }

  private async delete(deletion: Deletion): Promise<number> {
    if (deletion.paths.length === 0 && deletion.repository === undefined) return 0;
    const outcome = await runCacheTask(this.commandWith({}), { type: "delete", deletion });
    return outcome.type === "deleted" ? outcome.freedBytes : 0;
  }

  private commandWith(own: Variables): Command {
    const { inherited, service } = this.parts.users;
    const env = Object.entries({ ...inherited, ...own }).filter(([name]) => RELEVANT.test(name));
    const command = {
      argv: [process.execPath, DOWNLOAD_PROCESS],
      env: Object.fromEntries(env.sort()),
      cwd: "/",
    };
    return service ? asUser(service, command) : command;
  }
}
