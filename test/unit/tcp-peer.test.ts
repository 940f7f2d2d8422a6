import { once } from "node:events";
import { createServer } from "node:net";
import { expect, test } from "vitest";
import { askLsof, tcpPeerUidOf } from "../../src/system/tcp-peer.js";
import { connectAs, UIDS } from "../rig/lab.js";
import { needProgram, needRoot } from "../rig/needs.js";

async function connection(context) {
  needRoot(context);
  const server = createServer({ allowHalfOpen: true });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const accepted = once(server, "connection");
  const far = await connectAs("ana", `http://127.0.0.1:${server.address().port}`);
  const [near] = await accepted;
  context.onTestFinished(() => void [far.destroy(), near.destroy(), server.close()]);
  return { near, far };
}

test("the kernel tells whose a local connection is", async (context) => {
  expect(tcpPeerUidOf((await connection(context)).near)).toBe(UIDS.ana);
});

test("a connection that its peer has closed is no one's, though the kernel shows it as root's", async (context) => {
  const { near, far } = await connection(context);
  far.destroy();
  await once(near.resume(), "end");
  expect(tcpPeerUidOf(near)).toBeUndefined();
});

test("lsof, which stands in for the kernel on macOS, finds the process at the other end", async (context) => {
  needProgram(context, "lsof");
  const { near } = await connection(context);
  const [peer, own] = [near.remotePort, near.localPort].map((port) => ({ host: "127.0.0.1", port }));
  expect([askLsof(peer, own), askLsof(peer, { ...own, port: 1 })]).toEqual([process.getuid(), undefined]);
});
