/** Serves the dashboard's built files. They hold no data, so they are open to all. */
import { readFile } from "node:fs/promises";
import type { IncomingMessage, ServerResponse } from "node:http";

const FOLDER = new URL("../web/", import.meta.url);
const TYPES: Record<string, string> = {
  html: "text/html; charset=utf-8",
  js: "text/javascript; charset=utf-8",
  css: "text/css; charset=utf-8",
  svg: "image/svg+xml",
};
const POLICY = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/** Returns whether the request was for one of those files. */
export function sendDashboardFile({ method, url = "" }: IncomingMessage, response: ServerResponse): boolean {
  const [path = ""] = url.split("?");
  if (method !== "GET" && method !== "HEAD") return false;
  if (path === "/" || path === "/ui") {
    response.writeHead(302, { location: "/ui/" }).end();
    return true;
  }
  const [, file, extension = ""] =
    path.replace(/\/$/, "/index.html").match(/^\/ui\/((?:assets\/)?[\w-]+\.(\w+))$/) ?? [];
  const type = Object.hasOwn(TYPES, extension) && TYPES[extension];
  if (!file || !type) return false;
  const headers = {
    "content-type": type,
    "content-security-policy": POLICY,
    "referrer-policy": "same-origin",
    // An asset's name changes with its content.
    ...(file.startsWith("assets/") && { "cache-control": "max-age=31536000, immutable" }),
  };
  readFile(new URL(file, FOLDER)).then(
    (content) => response.writeHead(200, headers).end(content),
    () => response.writeHead(404).end(),
  );
  return true;
}
