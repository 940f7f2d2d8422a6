/** Finds the local user who opened the other end of a TCP connection. */

import { spawnSync } from "node:child_process";
import { closeSync, readSync, writeSync } from "node:fs";
import { isIPv4, type Socket } from "node:net";
import { endianness } from "node:os";
import { errno, lazily } from "./libc.js";
import { type Address, formatAddress } from "./ports.js";
import { SYSTEM_PATH } from "./programs.js";

const [AF_INET, AF_INET6, AF_NETLINK, NETLINK_SOCK_DIAG, IPPROTO_TCP] = [2, 10, 16, 4, 6];
const [SOCK_DGRAM, SOCK_NONBLOCK, SOCK_CLOEXEC] = [2, 0o4000, 0o2000000];
const [SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, TCP_LISTEN, EPROTONOSUPPORT] = [20, 1, 10, 93];
/** Offsets in a netlink header that is followed by `inet_diag_req_v2`, or by `inet_diag_msg`: see sock_diag(7). */
const HEADER = { length: 0, type: 4, flags: 6 };
const REQUEST = { family: 16, protocol: 17, ports: 24, source: 28, destination: 44, cookie: 64, end: 72 };
const ANSWER = { state: 17, uid: 80, inode: 84 };
const LSOF_TIMEOUT_MS = 2000;
const IS_LITTLE_ENDIAN = endianness() === "LE";

const openSocket = lazily("int socket(int, int, int)");
const inetPton = lazily("int inet_pton(int, const char *, void *)");

const known = new WeakMap<Socket, number | undefined>();

/** Undefined for a peer on another machine or in another network namespace, and for one that has closed its socket. */
export function tcpPeerUidOf(socket: Socket): number | undefined {
  if (known.has(socket)) return known.get(socket);
  const plain = (address = "") => address.replace(/^::ffff:(?=\d+\.)|%.*/g, "");
  const peer = { host: plain(socket.remoteAddress), port: socket.remotePort ?? 0 };
  const own = { host: plain(socket.localAddress), port: socket.localPort ?? 0 };
  const uid = peer.port === 0 ? undefined : hasSockDiag() ? askKernel(peer, own) : askLsof(peer, own);
  known.set(socket, uid);
  return uid;
}

let isSockDiagThere: boolean | undefined;

/** A look-up by sock_diag takes microseconds. Without it, as on macOS, each takes a process. */
export function hasSockDiag(): boolean {
  if (isSockDiagThere !== undefined) return isSockDiagThere;
  const netlink = process.platform === "linux" ? openNetlink() : undefined;
  isSockDiagThere = netlink !== undefined && (netlink >= 0 || errno() !== EPROTONOSUPPORT);
  if (netlink !== undefined && netlink >= 0) closeSync(netlink);
  return isSockDiagThere;
}

const openNetlink = (): number =>
  openSocket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);

function askKernel(from: Address, to: Address): number | undefined {
  const family = isIPv4(from.host) ? AF_INET : AF_INET6;
  const message = Buffer.alloc(512);
  const view = new DataView(message.buffer, message.byteOffset);
  view.setUint32(HEADER.length, REQUEST.end, IS_LITTLE_ENDIAN);
  view.setUint16(HEADER.type, SOCK_DIAG_BY_FAMILY, IS_LITTLE_ENDIAN);
  view.setUint16(HEADER.flags, NLM_F_REQUEST, IS_LITTLE_ENDIAN);
  view.setUint8(REQUEST.family, family);
  view.setUint8(REQUEST.protocol, IPPROTO_TCP);
  view.setUint16(REQUEST.ports, from.port);
  view.setUint16(REQUEST.ports + 2, to.port);
  inetPton(family, from.host, message.subarray(REQUEST.source));
  inetPton(family, to.host, message.subarray(REQUEST.destination));
  message.fill(0xff, REQUEST.cookie, REQUEST.end);

  const netlink = openNetlink();
  if (netlink < 0) return undefined;
  try {
    // The kernel has answered by the time that the write returns.
    writeSync(netlink, message, 0, REQUEST.end);
    readSync(netlink, message);
  } catch {
    return undefined;
  } finally {
    closeSync(netlink);
  }
  // With no such connection the kernel offers a listener on that port. A closed socket has no inode, and shows uid 0.
  const isConnection =
    view.getUint16(HEADER.type, IS_LITTLE_ENDIAN) === SOCK_DIAG_BY_FAMILY &&
    view.getUint8(ANSWER.state) !== TCP_LISTEN &&
    view.getUint32(ANSWER.inode) !== 0;
  return isConnection ? view.getUint32(ANSWER.uid, IS_LITTLE_ENDIAN) : undefined;
}

/** Each field of the output is a line that starts with a letter. Only root is shown other users' sockets. */
export function lsof(...args: string[]): string[] {
  const options = { env: { PATH: SYSTEM_PATH }, timeout: LSOF_TIMEOUT_MS, encoding: "utf8" } as const;
  return (spawnSync("lsof", ["-nP", ...args], options).stdout ?? "").split("\n");
}

export function askLsof(from: Address, to: Address): number | undefined {
  const lines = lsof(`-iTCP:${from.port}`, "-Fun");
  const at = lines.indexOf(`n${formatAddress(from)}->${formatAddress(to)}`);
  const uid = lines.slice(0, Math.max(0, at)).findLast((line) => line.startsWith("u"));
  return uid === undefined ? undefined : Number(uid.slice(1));
}
