/** The kernel's credentials: whose a socket is, and whose rights a file is opened with. */
import type { Socket } from "node:net";
import { lazily } from "../system/libc.js";
import type { User } from "../system/user.js";

const IS_LINUX = process.platform === "linux";
const [SOL_SOCKET, SO_PEERCRED] = [1, process.arch === "ppc64" ? 21 : 17];
/** The C library's `setgroups` would change every thread. */
const SYS_SETGROUPS = ({ x64: 116, arm64: 159 } as Record<string, number>)[process.arch];

const getsockopt = lazily("int getsockopt(int, int, int, void *, void *)");
const getpeereid = lazily("int getpeereid(int, void *, void *)");
const setfsuid = lazily("int setfsuid(unsigned int)");
const setfsgid = lazily("int setfsgid(unsigned int)");
const syscall = lazily("long syscall(long, size_t, void *)");

/** The uid that opened the other end of a Unix socket, or `undefined` once the socket has closed. */
export function peerUidOf(socket: Socket): number | undefined {
  const fd = (socket as Socket & { _handle?: { fd: number } })._handle?.fd;
  if (fd === undefined) return undefined;
  const credentials = new Uint32Array(3);
  const result = IS_LINUX
    ? getsockopt(fd, SOL_SOCKET, SO_PEERCRED, credentials, Uint32Array.of(credentials.byteLength))
    : getpeereid(fd, credentials.subarray(1), credentials.subarray(2));
  return result === 0 ? credentials[1] : undefined;
}

function touchFilesAs({ uid, gid, groups }: Omit<User, "name">): void {
  if (SYS_SETGROUPS) syscall(SYS_SETGROUPS, groups.length, Uint32Array.from(groups));
  setfsgid(gid);
  setfsuid(uid);
}

/** Lets root open files with a user's rights. Only this thread changes, so `open` must not await. */
export function withFileRightsOf<T>(user: User, open: () => T): T {
  const root = { uid: 0, gid: process.getgid?.() ?? 0, groups: process.getgroups?.() ?? [] };
  touchFilesAs(user);
  try {
    return open();
  } finally {
    touchFilesAs(root);
  }
}
