/** Opens a secret link in the user's browser, without putting it in arguments that every user can read. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tcpPeerUidOf } from "../../system/tcp-peer.js";
import { note } from "./print.js";

const WAIT_MS = 30_000;

/**
 * The browser is sent to a port of this process, which redirects it if the connection is this user's own.
 * A file would not do, as a sandboxed browser cannot read it.
 */
export async function openInBrowser(link: string): Promise<void> {
  const done = new AbortController();
  const server = createServer(({ socket, headers }, response) => {
    // A page in that browser could reach this port by a name of its own, but could not read where it is sent.
    if (tcpPeerUidOf(socket) !== process.getuid?.() || !headers.host?.startsWith("127.0.0.1:"))
      return void response.writeHead(403).end("Open the link that `hotdesk ui` has printed.\n");
    response.writeHead(302, { location: link, "cache-control": "no-store" }).end(() => done.abort());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");

  const giveUp = (cause: string) => {
    if (!done.signal.aborted) note(`${cause} Open the link yourself.`);
    done.abort();
  };
  const opener = process.platform === "darwin" ? "open" : "xdg-open";
  const { port } = server.address() as AddressInfo;
  spawn(opener, [`http://127.0.0.1:${port}/`], { detached: true, stdio: "ignore" })
    .on("error", () => giveUp(`There is no ${opener} here.`))
    .on("exit", (code) => code && giveUp(`${opener} has failed.`))
    .unref();
  const timer = setTimeout(() => giveUp("No browser opened the link."), WAIT_MS);
  await once(done.signal, "abort");
  clearTimeout(timer);
  server.close();
  server.closeAllConnections();
}
