/**
 * Starts a process with `posix_spawn`. Node forks instead, which copies the daemon's page tables and then has it
 * fault on every page that it writes to: for a short job, several times all the rest.
 */
import { closeSync, writeSync } from "node:fs";
import { constants } from "node:os";
import { getSystemErrorName } from "node:util";
import { errno, hasFunction, lazily } from "./libc.js";

const [O_CLOEXEC, WNOHANG] = [0o2000000, 1];
/** A session of its own, with no signal ignored or blocked. */
const FLAGS = 0x80 | 0x04 | 0x08;
/** More than any C library needs for either of its opaque structures. */
const OPAQUE_BYTES = 512;
const SIGNAL_SET_BYTES = 128;

const CHDIR = "int posix_spawn_file_actions_addchdir_np(void *, const char *)";
const pipe2 = lazily("int pipe2(void *, int)");
const waitpid = lazily("int waitpid(int, void *, int)");
const posixSpawn = lazily(
  "int posix_spawn(void *, const char *, void *, void *, const char **, const char **)",
);
const actions = {
  init: lazily("int posix_spawn_file_actions_init(void *)"),
  open: lazily("int posix_spawn_file_actions_addopen(void *, int, const char *, int, int)"),
  dup2: lazily("int posix_spawn_file_actions_adddup2(void *, int, int)"),
  chdir: lazily(CHDIR),
  destroy: lazily("int posix_spawn_file_actions_destroy(void *)"),
};
const attributes = {
  init: lazily("int posix_spawnattr_init(void *)"),
  flags: lazily("int posix_spawnattr_setflags(void *, short)"),
  defaults: lazily("int posix_spawnattr_setsigdefault(void *, void *)"),
  mask: lazily("int posix_spawnattr_setsigmask(void *, void *)"),
};

/** It takes glibc 2.29, or musl. */
export const canSpawnDirectly = (): boolean => process.platform === "linux" && hasFunction(CHDIR);

export interface Gated {
  pid: number;
  /** As a shell reports it: 128 and the number, for a signal. */
  exited: Promise<number>;
  /** Writes a line to its descriptor 3, and closes that. */
  openGate(): void;
}

/** By pid: those that have not been waited for. */
const children = new Map<number, (exitCode: number) => void>();
let settings: Buffer | undefined;

function reap(): void {
  const status = new Int32Array(1);
  for (const [pid, settle] of children) {
    if (waitpid(pid, status, WNOHANG) !== pid) continue;
    const [bits = 0] = status;
    children.delete(pid);
    settle(bits & 0x7f ? 128 + (bits & 0x7f) : bits >> 8);
  }
}

function setUp(): Buffer {
  const opaque = Buffer.alloc(OPAQUE_BYTES);
  attributes.init(opaque);
  attributes.flags(opaque, FLAGS);
  attributes.defaults(opaque, Buffer.alloc(SIGNAL_SET_BYTES, 0xff));
  attributes.mask(opaque, Buffer.alloc(SIGNAL_SET_BYTES));
  process.on("SIGCHLD", reap);
  return opaque;
}

function systemError(number: number, what: string): NodeJS.ErrnoException {
  const code = getSystemErrorName(-number);
  return Object.assign(new Error(`${what} ${code}`), { code });
}

/** Its input is empty, and both its outputs go to the descriptor `output`. */
export function spawnGated(argv: string[], env: NodeJS.ProcessEnv, cwd: string, output: number): Gated {
  const entries = Object.entries(env).flatMap(([name, value]) =>
    value === undefined ? [] : `${name}=${value}`,
  );
  if ([...argv, ...entries, cwd].some((text) => text.includes("\0")))
    throw systemError(constants.errno.EINVAL, "spawn");
  settings ??= setUp();
  const [ends, pids, plan] = [new Int32Array(2), new Int32Array(1), Buffer.alloc(OPAQUE_BYTES)];
  if (pipe2(ends, O_CLOEXEC) !== 0) throw systemError(errno(), "pipe");
  const [far = -1, gate = -1] = ends;
  actions.init(plan);
  const failure =
    actions.open(plan, 0, "/dev/null", 0, 0) ||
    actions.dup2(plan, output, 1) ||
    actions.dup2(plan, output, 2) ||
    actions.dup2(plan, far, 3) ||
    actions.chdir(plan, cwd) ||
    posixSpawn(pids, argv[0], plan, settings, [...argv, null], [...entries, null]);
  actions.destroy(plan);
  closeSync(far);
  let isOpen = true;
  const close = () => {
    if (isOpen) closeSync(gate);
    isOpen = false;
  };
  if (failure) {
    close();
    throw systemError(failure, `spawn ${argv[0]}`);
  }
  const [pid = 0] = pids;
  const exited = new Promise<number>((resolve) => children.set(pid, resolve));
  void exited.then(close);
  const openGate = () => {
    try {
      if (isOpen) writeSync(gate, "\n");
    } catch {
      // It has been killed, which `exited` will tell.
    }
    close();
  };
  return { pid, exited, openGate };
}
