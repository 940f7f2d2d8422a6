/**
 * Starts a process with `posix_spawn`. Node forks instead, which copies the daemon's page tables and then has it
 * fault on every page that it writes to: for a short job, several times all the rest.
 */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, writeSync } from "node:fs";
import { constants } from "node:os";
import { makePipe } from "./files.js";
import { hasFunction, lazily, systemError } from "./libc.js";
import { succeeds } from "./try.js";
import { exitCodeOf } from "./wrapper.js";

const [WNOHANG, O_RDWR] = [1, 2];
/** A session of its own, with no signal ignored or blocked. */
const FLAGS = 0x80 | 0x04 | 0x08;
/** More than any C library needs for either of its opaque structures. */
const OPAQUE_BYTES = 512;
const SIGNAL_SET_BYTES = 128;

const CHDIR = "int posix_spawn_file_actions_addchdir_np(void *, const char *)";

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

/** Needs glibc 2.29, or musl. */
const canSpawnDirectly = (): boolean => process.platform === "linux" && hasFunction(CHDIR);

export interface Spawned {
  pid: number;
  /** As a shell reports it: 128 and the number, for a signal. */
  exited: Promise<number>;
}

export interface GatedProcess extends Spawned {
  /** Closes the gate, after a line if the process is to go on. */
  closeGate(goes: boolean): void;
}

/** The children that have not been reaped, by pid. */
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

interface SpawnRequest {
  argv: string[];
  env: NodeJS.ProcessEnv;
  cwd: string;
}

interface Streams {
  /** The descriptor for stdin, or else /dev/null. */
  input?: number;
  output: number;
  /** The descriptor for stderr, or else `output`. */
  error?: number;
}

/** The descriptors that a process gets, from stdin on. One that is undefined is /dev/null. */
type Descriptors = (number | undefined)[];

/** Starts a process in a session of its own. */
export async function spawnDetached(request: SpawnRequest, descriptors: Descriptors): Promise<Spawned> {
  return (canSpawnDirectly() ? spawnDirectly : fork)(request, descriptors);
}

/** Like `spawnDetached`, with a pipe as descriptor 3 that the process can wait on: its gate. */
export async function spawnGated(request: SpawnRequest & Streams): Promise<GatedProcess> {
  const { input, output, error = output } = request;
  const gate = makePipe();
  let isOpen = true;
  const closeGate = (goes: boolean) => {
    if (!isOpen) return;
    isOpen = false;
    // The write fails if the process has been killed, which `exited` will tell.
    if (goes) succeeds(() => writeSync(gate.write, "\n"));
    closeSync(gate.write);
  };
  try {
    const { pid, exited } = await spawnDetached(request, [input, output, error, gate.read]);
    void exited.then(() => closeGate(false));
    return { pid, exited, closeGate };
  } catch (error) {
    closeGate(false);
    throw error;
  } finally {
    closeSync(gate.read);
  }
}

/** An argument, a variable or a path ends at a NUL, so the rest would be lost unseen. */
export function refuseNul(texts: string[]): void {
  if (texts.some((text) => text.includes("\0"))) throw systemError(constants.errno.EINVAL, "spawn");
}

function spawnDirectly({ argv, env, cwd }: SpawnRequest, descriptors: Descriptors): Spawned {
  const entries = Object.entries(env).flatMap(([name, value]) =>
    value === undefined ? [] : `${name}=${value}`,
  );
  refuseNul([...argv, ...entries, cwd]);
  settings ??= setUp();
  const [pids, plan] = [new Int32Array(1), Buffer.alloc(OPAQUE_BYTES)];
  actions.init(plan);
  const give = (from: number | undefined, to: number) =>
    from === undefined ? actions.open(plan, to, "/dev/null", O_RDWR, 0) : actions.dup2(plan, from, to);
  const failure =
    descriptors.map(give).find(Boolean) ||
    actions.chdir(plan, cwd) ||
    posixSpawn(pids, argv[0], plan, settings, [...argv, null], [...entries, null]);
  actions.destroy(plan);
  if (failure) throw systemError(failure, `spawn ${argv[0]}`);
  const [pid = 0] = pids;
  return { pid, exited: new Promise<number>((resolve) => children.set(pid, resolve)) };
}

async function fork({ argv, env, cwd }: SpawnRequest, descriptors: Descriptors): Promise<Spawned> {
  const [program = "", ...args] = argv;
  const stdio = descriptors.map((descriptor) => descriptor ?? "ignore");
  const child = spawn(program, args, { env, cwd, stdio, detached: true });
  const exited = exitCodeOf(child);
  await once(child, "spawn");
  child.unref();
  return { pid: child.pid ?? 0, exited };
}
