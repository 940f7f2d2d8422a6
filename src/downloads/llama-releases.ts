/** Reads llama.cpp's releases from GitHub's API, or from a mirror of it. */
import { z } from "zod";
import { fail, ProblemError } from "../common/problem.js";
import { causeOf, type Network, serverIn, stalled } from "./network.js";

const GITHUB = "https://api.github.com/repos/ggml-org/llama.cpp/releases";
/** A numbered version has no programs of its own, but this file, which names the build that has them. */
const BUILD_POINTER = "nightly-tag.txt";
const RECENT_RELEASES = 10;
const MAX_ANSWER_BYTES = 16 * 2 ** 20;

const asset = z.object({
  name: z.string(),
  state: z.string().default("uploaded"),
  size: z.int().nonnegative(),
  digest: z.string().nullish(),
  browser_download_url: z.url({ protocol: /^https?$/ }),
});
const release = z.object({ tag_name: z.string(), assets: z.array(asset) });

export type Asset = z.infer<typeof asset>;
export type Release = z.infer<typeof release>;

/** Undefined if there is no such thing. */
async function textAt(url: string, network: Network, signal: AbortSignal): Promise<string | undefined> {
  const { status, ok, body } = await network.fetch(url, { signal });
  if (status === 404) return undefined;
  if (status === 403 || status === 429)
    fail(
      "download_failed",
      `${new URL(url).host} refuses with status ${status}. GitHub allows only 60 requests an hour from one IP address.`,
      "Try again later, or set HOTDESK_RELEASES_URL to a mirror.",
    );
  if (!ok) throw new Error(`its status is ${status}`);
  const chunks: Uint8Array[] = [];
  let bytes = 0;
  for await (const chunk of body ?? []) {
    bytes += chunk.length;
    if (bytes > MAX_ANSWER_BYTES) throw new Error("its answer is too long");
    chunks.push(chunk);
  }
  return Buffer.concat(chunks).toString();
}

/** The latest stable release, and then the newest builds. Any of them may lack some of its files, or all. */
export async function llamaReleases(env: NodeJS.ProcessEnv, network: Network): Promise<Release[]> {
  const server = serverIn(env, "HOTDESK_RELEASES_URL", GITHUB);
  const signal = AbortSignal.timeout(network.stallMs);
  const jsonAt = async (path: string): Promise<unknown> =>
    JSON.parse((await textAt(server + path, network, signal)) ?? "null");
  try {
    const latest = release.nullable().parse(await jsonAt("/latest"));
    const pointer = latest?.assets.find(({ name }) => name === BUILD_POINTER);
    const tag = pointer && (await textAt(pointer.browser_download_url, network, signal))?.trim();
    const stable = tag ? release.nullable().parse(await jsonAt(`/tags/${encodeURIComponent(tag)}`)) : latest;
    const recent = z.array(release).parse(await jsonAt(`?per_page=${RECENT_RELEASES}`));
    return stable ? [stable, ...recent] : recent;
  } catch (error) {
    const { host } = new URL(server);
    if (signal.aborted) throw stalled(host, network);
    if (error instanceof ProblemError) throw error;
    return fail(
      "download_failed",
      `${host} does not list llama.cpp's releases${error instanceof z.ZodError ? "" : `: ${causeOf(error)}`}.`,
      `Check HOTDESK_RELEASES_URL, which replaces ${GITHUB}.`,
    );
  }
}
