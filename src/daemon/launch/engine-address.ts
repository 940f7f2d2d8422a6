/** Where a model's attempt serves, and how its engine is closed to the machine's other users. */

import { connect } from "node:net";
import { join } from "node:path";
import type { buildConnector } from "undici";
import type { Additions } from "../../engines/engine.js";
import type { Lock } from "../../engines/lock.js";
import { KEY_NAME, makePrivateFolder, SOCKET_NAME } from "../../system/private-folder.js";
import type { User } from "../../system/user.js";
import type { Look } from "./prepare.js";

const [BACKLOG_RETRY_MS, BACKLOG_RETRIES] = [10, 1000];

/** Stored with its attempt. */
export interface Locked {
  key?: string;
  /** It listens there, and its URL only gives the Host header. */
  socket?: string;
  /** Has the socket or the key in it. */
  privateFolder?: string;
}

/** Makes what the lock needs, in a folder whose path begins with `prefix`. `user` is whom the engine runs as. */
export function setUpLock(
  lock: Lock | undefined,
  prefix: string,
  user: User | undefined,
): { locked: Locked } & Additions {
  if (!lock) return { locked: {} };
  if (lock.by === "variable") return { locked: { key: lock.key }, env: { [lock.variable]: lock.key } };
  if (lock.by === "socket") {
    const privateFolder = makePrivateFolder(prefix, {}, user);
    return { locked: { privateFolder, socket: join(privateFolder, SOCKET_NAME) } };
  }
  const privateFolder = makePrivateFolder(prefix, { [KEY_NAME]: `api-key: "${lock.key}"\n` }, user);
  return { locked: { privateFolder, key: lock.key }, args: [lock.flag, join(privateFolder, KEY_NAME)] };
}

/** With the engine's own rights, so that a link in the socket's place leads root to no other. */
export function socketConnector(path: string, asEngine: Look): buildConnector.connector {
  const open = (done: buildConnector.Callback, triesLeft: number) => {
    const socket = asEngine(() => connect(path));
    const onError = (error: NodeJS.ErrnoException) => {
      // TCP would wait for room in the listener's backlog, where a Unix socket fails.
      if (error.code === "EAGAIN" && triesLeft > 0) setTimeout(open, BACKLOG_RETRY_MS, done, triesLeft - 1);
      else done(error.code === "ENOENT" ? Object.assign(error, { code: "ECONNREFUSED" }) : error, null);
    };
    socket.once("error", onError).once("connect", () => done(null, socket.off("error", onError)));
  };
  return (_, done) => open(done, BACKLOG_RETRIES);
}
