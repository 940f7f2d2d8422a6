import { createHash } from "node:crypto";
import { validateHeaderName, validateHeaderValue } from "node:http";
import { unescape as percentDecoded } from "node:querystring";
import { COMMAND_FORMATS, type Format } from "../notify/formats.js";
import { isSecret } from "../notify/signature.js";
import {
  DEFAULT_ON,
  formatSettingsOf,
  KNOWN_ON,
  type NotifyTarget,
  nameOf,
  type Webhook,
} from "../notify/target.js";
import { didYouMean } from "../system/nearest.js";
import { findProgram } from "../system/programs.js";
import { shellSyntaxWarnings } from "./command.js";
import type { Findings } from "./findings.js";
import type { TargetEntry } from "./schema.js";

const OWN_HEADERS = /^(connection|keep-alive|content-length|transfer-encoding|upgrade|expect)$/i;

export function targetsOf(entries: TargetEntry[], folder: string, findings: Findings): NotifyTarget[] {
  const keys = new Set<string>();
  return entries.flatMap((entry, nth) => {
    const error = (key: string, message: string) => findings.error(["notify", nth, key], message);
    const warn = (key: string, message: string) => findings.warn(["notify", nth, key], message);
    for (const word of entry.on?.filter((one) => !KNOWN_ON.includes(one)) ?? []) {
      const advice = didYouMean(word, KNOWN_ON) || ` Choose from ${KNOWN_ON.join(", ")}.`;
      warn("on", `"${word}" is not an event type or an end reason, and is ignored.${advice}`);
    }
    if ((entry.run === undefined) === (entry.url === undefined)) {
      findings.error(["notify", nth], "Give it either a command as `run`, or a webhook as `url`.");
      return [];
    }
    if (entry.secret !== undefined && !isSecret(entry.secret))
      error("secret", "After whsec_ it has to be base64.");
    for (const message of shellSyntaxWarnings(entry.run ?? [])) warn("run", message);
    if (entry.run) checkCommandFormat(entry.format, error);
    const to = entry.run ? { argv: entry.run, cwd: folder } : webhookOf(entry, error);
    if (!to) return [];
    const destination = JSON.stringify(entry.run ?? entry.url);
    let key = entry.name ?? createHash("sha256").update(destination).digest("hex").slice(0, 16);
    if (entry.name !== undefined && keys.has(key)) error("name", "Another target has that name.");
    while (keys.has(key)) key += "+";
    keys.add(key);
    const { secret = null, timeout: timeoutMs, name = nameOf(to), on = DEFAULT_ON } = entry;
    return { key, to, secret, timeoutMs, name, on, ...formatSettingsOf(to, entry) };
  });
}

export function checkCommandFormat(
  format: Format | undefined,
  error: (key: string, message: string) => void,
): void {
  if (format && !COMMAND_FORMATS.includes(format))
    error(
      "format",
      `A command takes ${COMMAND_FORMATS.join(" or ")}. The format ${format} is for a webhook.`,
    );
}

/** A message for each target whose program cannot be run. */
export const missingHooks = (targets: NotifyTarget[]): string[] =>
  targets.flatMap(({ name, to }) =>
    "argv" in to && !findProgram(to.argv[0] ?? "", undefined, to.cwd)
      ? `notify ${name}: ${to.argv[0]} cannot be found or run.`
      : [],
  );

/** The errors quote nothing, as a webhook's URL and headers are often its password. */
export function webhookOf(
  entry: Pick<TargetEntry, "url" | "headers">,
  error: (key: string, message: string) => void,
): Webhook | undefined {
  if (!/^https?:\/\//i.test(entry.url ?? "") || !URL.canParse(entry.url ?? "")) {
    error("url", "That is not a URL. Write it like https://example.org/hook.");
    return undefined;
  }
  const url = new URL(entry.url ?? "");
  const headers: Record<string, string> = {};
  if (url.username || url.password) {
    const credentials = percentDecoded(`${url.username}:${url.password}`);
    headers.authorization = `Basic ${Buffer.from(credentials).toString("base64")}`;
    url.username = url.password = "";
  }
  for (const [name, value] of Object.entries(entry.headers)) {
    try {
      validateHeaderName(name);
      validateHeaderValue(name, value);
      if (OWN_HEADERS.test(name)) error("headers", `hotdesk sets ${name} itself.`);
      headers[name.toLowerCase()] = value;
    } catch {
      error("headers", "Keep a header's name to one word, and its value to one line.");
    }
  }
  return { url: url.href, headers };
}
