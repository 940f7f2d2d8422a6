/** Tells from a browser's headers whether another site's page made it send a request. */

import type { IncomingHttpHeaders } from "node:http";

const isOnHost = (url: string, { host = "localhost" }: IncomingHttpHeaders): boolean =>
  url.toLowerCase().split("/")[2] === host.toLowerCase();

/** A browser shows the answer as a page, and so can ask its user for a key. */
export const isNavigation = ({ accept = "" }: IncomingHttpHeaders): boolean => accept.startsWith("text/html");

/** True for a script, a form or an embedded file of another site. Following a link is the user's own act. */
export function isFromOtherSite(headers: IncomingHttpHeaders): boolean {
  const { origin, "sec-fetch-site": site = "" } = headers;
  // A reverse proxy may have changed the Host.
  if (site === "same-origin") return false;
  if (origin !== undefined) return !isOnHost(origin, headers);
  return /-site$/.test(site) && headers["sec-fetch-dest"] !== "document";
}

/**
 * A GET with no Origin, that a link or an image on another site may have caused. Over plain HTTP to any name but localhost,
 * a browser sends no Sec-Fetch headers, and a page can have it leave out the Referer.
 */
export function mayBeLinkedFromOtherSite(headers: IncomingHttpHeaders): boolean {
  const { origin, referer = "", "sec-fetch-site": site, "user-agent": agent = "" } = headers;
  if (origin !== undefined) return false;
  if (site !== undefined) return /-site$/.test(site);
  return /AppleWebKit|Gecko/.test(agent) && !isOnHost(referer, headers);
}
