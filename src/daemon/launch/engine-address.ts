/** Where a model's attempt serves, and how its engine is closed to the machine's other users. */

import { connect } from "node:net";
import { join } from "node:path";
import type { buildConnector } from "undici";
import type { Additions } from "../../engines/engine.js";
import type { Lock } from "../../engines/lock.js";
import { KEY_NAME, makePrivateFolder, SOCKET_NAME } from "../../system/private-folder.js";
import type { User } from "../../system/user.js";
import type { AsModelUser } from "./prepare.js";

const [BACKLOG_RETRY_MS, BACKLOG_RETRIES] = [10, 1000];

/** How to reach a locked engine. Stored with the attempt. */
export interface EngineAccess {
  key?: string;
  /** The engine's Unix socket. With one, the URL gives only the Host header. */
  socket?: string;
  /** The folder that holds the socket or the key. */
  privateFolder?: string;
}

/** Makes what the lock needs, in a folder whose path begins with `prefix`. `user` is whom the engine runs as. */
export function setUpLock(
  lock: Lock | undefined,
  prefix: string,
  user: User | undefined,
): { access: EngineAccess } & Additions {
  if (!lock) return { access: {} };
  if (lock.by === "variable") return { access: { key: lock.key }, env: { [lock.variable]: lock.key } };
  if (lock.by === "socket") {
    const privateFolder = makePrivateFolder(prefix, {}, user);
    return { access: { privateFolder, socket: join(privateFolder, SOCKET_NAME) } };
  }
  const privateFolder = makePrivateFolder(prefix, { [KEY_NAME]: `api-key: "${lock.key}"\n` }, user);
  return { access: { privateFolder, key: lock.key }, args: [lock.flag, join(privateFolder, KEY_NAME)] };
}

/** Connects with the engine's own rights, so that a link in the socket's place cannot lead root elsewhere. */
export function socketConnector(path: string, asEngine: AsModelUser): buildConnector.connector {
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
