/** One repository on the Hugging Face hub. Only a download loads this file, as the hub's client is large. */
import { downloadFile, type ListFileEntry, listFiles, modelInfo } from "@huggingface/hub";
import { fail, ProblemError } from "../common/problem.js";
import { hubTokenOf } from "./hub-token.js";
import { hubUrlOf, isHubOffline } from "./hub-variables.js";
import { bodyOf, causeOf, type Network, rangeFrom, stalled } from "./network.js";
import type { RemoteFile } from "./transfer.js";

/** The hub serves a larger file only by its Xet protocol. */
const MAX_HTTP_BYTES = 50e9;
const MAX_ENTRIES = 20_000;
const MAX_GGUFS = 5000;
const MAX_PATH_CHARACTERS = 1024;

export interface Revision {
  commit: string;
  /** By their paths. */
  files: Map<string, ListFileEntry>;
}

/** A path becomes part of one on this disk, and may end up in a command, where `${` starts a macro. */
const isSafePath = (path: unknown): boolean =>
  typeof path === "string" &&
  path.length <= MAX_PATH_CHARACTERS &&
  !/[\\\p{C}]|\$\{/u.test(path) &&
  path.split("/").every((part) => !/^\.{0,2}$/.test(part) && Buffer.byteLength(part) <= 255);

export class HubRepository {
  private readonly hubUrl: string;
  private readonly token: string | undefined;
  private readonly repo: { type: "model"; name: string };

  constructor(
    readonly name: string,
    env: NodeJS.ProcessEnv,
    private readonly network: Network,
  ) {
    if (isHubOffline(env))
      fail("download_failed", `${name} cannot be downloaded, as HF_HUB_OFFLINE is set.`, "Unset it.");
    this.hubUrl = hubUrlOf(env);
    this.token = hubTokenOf(env);
    this.repo = { type: "model", name };
  }

  /** Everything else is asked of this one commit, so that a push cannot mix two versions' shards. */
  async main(): Promise<Revision> {
    const { name, repo, hubUrl, network } = this;
    const signal = AbortSignal.timeout(network.stallMs);
    const access = { hubUrl, fetch: this.fetchWith(signal) };
    try {
      const { sha: commit } = await modelInfo({
        name,
        revision: "main",
        additionalFields: ["sha"],
        ...access,
      });
      if (!/^[\da-f]{40}$/.test(commit)) throw new Error("it names no commit");
      const files = new Map<string, ListFileEntry>();
      let [entries, ggufs] = [0, 0];
      for await (const entry of listFiles({ repo, revision: commit, recursive: true, ...access })) {
        if (entry.type === "file" && isSafePath(entry.path)) files.set(entry.path, entry);
        if (`${entry.path}`.endsWith(".gguf")) ggufs++;
        if (++entries > MAX_ENTRIES || ggufs > MAX_GGUFS)
          fail(
            "download_failed",
            `${name} has too many files for a model.`,
            "Download yours with `hf download`.",
          );
      }
      return { commit, files };
    } catch (error) {
      if (signal.aborted) throw stalled(new URL(hubUrl).host, network);
      if (error instanceof ProblemError) throw error;
      return this.refuseAnswer(causeOf(error));
    }
  }

  remoteFile(commit: string, { path, size: bytes, oid, lfs }: ListFileEntry): RemoteFile {
    const value = `${lfs ? lfs.oid : oid}`;
    // The hub lists a gated repository for everyone, but with asterisks for its hashes.
    if (value.startsWith("*")) this.refuseGated();
    if (!(lfs ? /^[\da-f]{64}$/ : /^[\da-f]{40}$/).test(value) || !Number.isSafeInteger(bytes) || bytes < 0)
      this.refuseAnswer(`it gives ${path} no hash or no size`);
    const { repo, hubUrl } = this;
    const url = `${hubUrl}/${this.name}/resolve/${commit}/${path.split("/").map(encodeURIComponent).join("/")}`;
    return {
      name: path,
      bytes,
      hash: { kind: lfs ? "sha256" : "git", value },
      open: async (offset, signal) => {
        const fetch = this.fetchWith(signal);
        if (bytes <= MAX_HTTP_BYTES) return bodyOf(await fetch(url, rangeFrom(offset)), offset);
        const blob = await downloadFile({ repo, path, revision: commit, hubUrl, fetch });
        return { from: offset, body: (blob ?? this.refuseAnswer(`it lacks ${path}`)).slice(offset).stream() };
      },
    };
  }

  /** The token goes only to the hub itself, whatever address the hub sends us on to. */
  private fetchWith(signal: AbortSignal): typeof fetch {
    return async (input, init) => {
      const url = new URL(`${input}`);
      const isHub = url.origin === new URL(this.hubUrl).origin;
      const headers = new Headers(init?.headers);
      if (isHub && this.token) headers.set("authorization", `Bearer ${this.token}`);
      const signals = AbortSignal.any([signal, init?.signal ?? signal]);
      const response = await this.network.fetch(url, { ...init, headers, signal: signals });
      if (isHub && !response.ok) this.refuse(response);
      return response;
    };
  }

  private refuse({ status, headers }: Response): never {
    const { name, hubUrl, token } = this;
    const code = headers.get("x-error-code");
    if (code === "GatedRepo") this.refuseGated();
    if (status === 401 && token && code !== "RepoNotFound")
      fail(
        "forbidden",
        "Hugging Face does not accept the token.",
        `Make a new one at ${hubUrl}/settings/tokens, and set HF_TOKEN or run \`hf auth login\`.`,
      );
    // To a stranger, the hub does not say whether a repository is missing or private.
    if (status === 401 || (status === 404 && code !== "EntryNotFound"))
      fail(
        "model_not_found",
        `There is no repository ${name} at ${new URL(hubUrl).host}, or it is private.`,
        "Check its name. For a private one, set HF_TOKEN to a token that may read it.",
      );
    const hint =
      status === 429
        ? "Try again later. With HF_TOKEN set, Hugging Face allows more requests."
        : `See ${hubUrl}/${name}.`;
    const said = headers.get("x-error-message")?.slice(0, 200);
    fail(
      "download_failed",
      `Hugging Face refuses ${name} with status ${status}${said ? ` (${said})` : ""}.`,
      hint,
    );
  }

  private refuseGated(): never {
    const page = `${this.hubUrl}/${this.name}`;
    fail(
      "forbidden",
      `${this.name} is gated${this.token ? ", and the token has no access to it" : ""}.`,
      this.token
        ? `Accept its terms at ${page}, with the token's account.`
        : `Accept its terms at ${page}, and set HF_TOKEN or run \`hf auth login\`.`,
    );
  }

  private refuseAnswer(cause: string): never {
    fail(
      "download_failed",
      `${new URL(this.hubUrl).host} does not answer like the Hugging Face API: ${cause.slice(0, 200)}.`,
      "Check HF_ENDPOINT, and whether this network wants you to log in first.",
    );
  }
}
