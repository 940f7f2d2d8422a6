/** Turns a request's body into a submission, with the config's defaults and within its limits. */

import { basename } from "node:path";
import type { z } from "zod";
import { formatDuration } from "../common/format.js";
import { finiteOrNull } from "../common/numbers.js";
import { fail } from "../common/problem.js";
import { containerOf, contradictionIn } from "../config/container.js";
import { accountKey, type Claim, holderOf, PLAIN_TASK, type Task } from "../core/index.js";
import type { Daemon } from "../daemon/daemon.js";
import { nestedKeyOf } from "../daemon/submissions/nested-runs.js";
import type { SubmissionRequest } from "../daemon/submissions/submissions.js";
import { type Details, NO_DETAILS } from "../store/records.js";
import { expandHome } from "../system/home.js";
import { type Identity, identityOf, processInfo, uidOf } from "../system/proc.js";
import { loginEnvOf } from "../users/account.js";
import { type Actor, owns, requireScope } from "../users/actor.js";
import { hashOf } from "../users/tokens.js";
import type * as requests from "./requests.js";
import { invalid } from "./route.js";
import { arrayOf } from "./sweep.js";

export type Size = Pick<z.output<typeof requests.adopt>, "gpus" | "vram" | "device" | "memory" | "cpus">;

function statedClaim({ gpus, vram, device, memory, cpus }: Size): Claim {
  const count = gpus ?? (device.length || (vram === undefined ? 0 : 1));
  if (count === 0 && (vram !== undefined || device.length > 0))
    invalid("With no GPU there can be no vram and no device.", "Leave out one or the other.");
  return {
    gpus: count,
    vram: count === 0 ? null : (vram ?? "whole"),
    selectors: device,
    memoryMib: memory ?? 0,
    centiCpus: cpus ?? 0,
  };
}

export function limited(
  what: string,
  askedMs: number | undefined,
  defaultMs: number,
  mostMs: number,
  key: string,
): number | null {
  if (askedMs !== undefined && askedMs > mostMs)
    invalid(
      `${what} can be at most ${formatDuration(mostMs)} here.`,
      `Ask for less, or raise \`${key}\` in the config.`,
    );
  return finiteOrNull(askedMs ?? Math.min(defaultMs, mostMs));
}

/** A name serves as an ID, so it must not be one that stands for something else. */
function checkName(daemon: Daemon, name: string | undefined): void {
  if (name === undefined || !(/^\d+$/.test(name) || daemon.findModel(name))) return;
  const meaning = daemon.findModel(name) ? "the model" : "an ID";
  invalid(`"${name}" would be mistaken for ${meaning}.`, "Choose another name.");
}

export function ownProcess({ account, token }: Actor, pid: number): Identity {
  if (token)
    invalid(
      "Running in the foreground, or adopting a pid, works only through the control socket on the daemon's own machine.",
      "Use `hotdesk submit` and `hotdesk logs -f`, or unset HOTDESK_URL.",
    );
  const identity = identityOf(pid);
  if (!identity)
    invalid(
      `There is no process ${pid}.`,
      "Give the pid of a running process, as the daemon's machine knows it.",
    );
  if (uidOf(pid) !== account.uid)
    fail(
      "forbidden",
      `Process ${pid} belongs to another user.`,
      "Its GPU memory is already counted as foreign use.",
    );
  return identity;
}

/** `python train.py` is better known as `train.py`. */
function nameOf([program = "", ...args]: string[]): string {
  const script = args.slice(0, 3).find((word) => /^[^\s-]\S*\.(py|sh|js|mjs|ts|jl|R)$/.test(word));
  const printable = basename(script ?? program).replaceAll(/\p{Cc}/gu, "");
  return printable.slice(0, 100) || "job";
}

const taskOf = ({ parts: { users } }: Daemon, { account: { uid } }: Actor): SubmissionRequest["task"] =>
  users.isSystem ? { ...PLAIN_TASK, uid } : PLAIN_TASK;

/** Two users may well choose the same idempotency key. */
function keyOf({ parts: { users } }: Daemon, { account }: Actor, key: string | undefined): string | null {
  if (key === undefined) return null;
  return users.isSystem ? `${accountKey(account.name, account.uid)}\n${key}` : key;
}

export function requestOf(daemon: Daemon, actor: Actor, asked: requests.Submitted): SubmissionRequest {
  const { defaults } = daemon.config;
  const { users } = daemon.parts;
  const { account } = actor;
  const { kind, project = null, priority } = asked;
  const stated = statedClaim(asked);
  checkName(daemon, asked.name);
  const onConflict = asked.on_conflict ?? (kind === "reservation" ? "fail" : "wait");
  const mayReplaceJobs = asked.may_end ?? asked.yes;
  const task: SubmissionRequest["task"] = { ...taskOf(daemon, actor), onConflict, mayReplaceJobs };
  if (asked.may_park) task.mayParkJobs = asked.may_park;
  if (kind === "job" && asked.free_room_only) {
    if (onConflict !== "fail" || asked.retries > 0 || asked.preemptible)
      invalid(
        "A job with `free_room_only` cannot wait.",
        "Give it `on_conflict: fail`, no retries, and no `preemptible`.",
      );
    task.freeRoomOnly = true;
  }
  const details: Details = { ...NO_DETAILS, key: keyOf(daemon, actor, asked.idempotency_key) };
  const request: SubmissionRequest = {
    kind,
    name: asked.name ?? "",
    claim: stated,
    owner: account.name,
    project,
    priority,
    task,
    details,
    array: null,
    withinParent: null,
  };

  if (kind !== "job") {
    const maxMs = limited("A lifetime", asked.max, Infinity, defaults.maxMs, "sessions.max");
    task.clocks = { idleMs: finiteOrNull(asked.idle ?? defaults.idleMs), maxMs };
  }
  if (kind === "reservation") {
    if (!stated.gpus && !stated.memoryMib && !stated.centiCpus)
      invalid("A reservation needs a size.", "Give its gpus, vram, memory or cpus.");
    if (asked.for !== undefined)
      task.timeLimitMs = limited("A reservation", asked.for, Infinity, defaults.maxMs, "sessions.max");
    if (asked.pid !== undefined) details.process = ownProcess(actor, asked.pid);
    return request;
  }

  const engine = (kind === "session" && asked.engine) || null;
  const cwd = asked.cwd ?? (users.isSystem ? account.home : process.cwd());
  const container = containerAskedFor(asked, cwd, account.home);
  if (!engine && !container && asked.command.length === 0)
    invalid("There is no command to run.", `Give one, or ${kind === "job" ? "an image" : "an engine"}.`);
  request.name ||= engine ?? nameOf(asked.command.length > 0 ? asked.command : [container?.image ?? ""]);
  const { memory = defaults.memoryMib, cpus = defaults.centiCpus } = asked;
  request.claim = { ...stated, memoryMib: memory, centiCpus: cpus };
  const env = asked.env ?? (container ? {} : users.isSystem ? loginEnvOf(account) : users.inherited);
  Object.assign(details, {
    argv: asked.command,
    cwd,
    env: { ...env, ...asked.add_env },
    umask: asked.umask ?? null,
    engine,
    stated: { memory: Boolean(asked.memory), cpus: Boolean(asked.cpus) },
    ...(container && { container, tty: asked.tty }),
    ...(asked.slurm && { slurm: asked.slurm }),
  });
  if (container) task.container = { driver: container.driver, image: container.image };
  task.start = asked.client_pid === undefined ? "daemon" : "client";
  if (asked.park !== undefined) task.park = asked.park;
  task.killAfterMs =
    asked.kill_after === undefined ? null : Math.min(asked.kill_after, Number.MAX_SAFE_INTEGER);
  if (asked.client_pid !== undefined) {
    details.process = ownProcess(actor, asked.client_pid);
    const parent = holderOf(daemon.state, asked.within ?? "");
    task.parent =
      parent && (!users.isSystem || owns(account, daemon.ownerOf(parent))) ? parent.lease.token : null;
  }
  if (kind === "job") addJobTerms(daemon, request, asked, stated);
  else if (asked.kernel) task.isKernel = true;
  return request;
}

type WithCommand = Exclude<requests.Submitted, { kind: "reservation" }>;
type SubmittedJob = Extract<requests.Submitted, { kind: "job" }>;

function containerAskedFor(asked: WithCommand, cwd: string, home: string) {
  const mounts = asked.mount.map((mount) => ({ ...mount, source: expandHome(mount.source, home) }));
  const written = { ...asked, mounts, shmSize: asked.shm_size };
  const [key, cause] = contradictionIn(written) ?? [];
  const flag = key === "mounts" ? "mount" : key === "shmSize" ? "shm-size" : key;
  if (cause)
    invalid(`--${flag}: ${cause}`, asked.image ? "Leave out one or the other." : "Name one with --image.");
  return containerOf(written, { base: cwd, folder: asked.cwd, files: [] });
}

function ownIds(ids: string[]): number[] {
  const foreign = ids.find((id) => id.includes(":"));
  if (foreign)
    invalid(`${foreign} is a fleet job, and only another fleet job can run after it.`, "Add --host.");
  return [...new Set(ids.map(Number))];
}

type AskedDependencies = Partial<Record<"after" | "after_any" | "after_failure", string[] | undefined>>;

export function dependenciesOf({
  after = [],
  after_any = [],
  after_failure = [],
}: AskedDependencies): Pick<Task, "after" | "afterAny" | "needsFailure"> {
  if (after_any.length > 0 && after_failure.length > 0)
    invalid("A job cannot have both `after_any` and `after_failure`.", "Leave out one of them.");
  const mustComplete = new Set(ownIds(after));
  const afterAny = ownIds([...after_any, ...after_failure]).filter((id) => !mustComplete.has(id));
  return {
    after: [...mustComplete, ...afterAny],
    ...((after_failure.length > 0 || afterAny.length > 0) && {
      afterAny,
      needsFailure: after_failure.length > 0,
    }),
  };
}

/** The script and the files of a job. */
function addFiles({ task, details }: SubmissionRequest, asked: SubmittedJob): void {
  const { script, output = null, error = null, append: appends } = asked;
  if (script && script.argument >= asked.command.length)
    invalid("`script.argument` is past the end of the command.", "Count its words from 0.");
  if (script) details.script = script;
  if (output === null && error === null) return;
  if (task.start === "client")
    invalid(
      "The output of a job in the foreground goes to its terminal.",
      "Redirect it there, or use `hotdesk submit`.",
    );
  if (task.container && error !== null && error !== output)
    invalid(
      "A container's stderr cannot go to a file of its own.",
      "Give only an output file, which gets both streams.",
    );
  details.files = { output, error, appends };
}

function addJobTerms(daemon: Daemon, request: SubmissionRequest, asked: SubmittedJob, stated: Claim): void {
  const { timeMs, maxTimeMs } = daemon.config.defaults;
  const { retries, preemptible, signal, signal_to: to } = asked;
  const array = arrayOf(asked);
  if (array && request.task.start === "client")
    invalid("An array cannot run in the foreground.", "Queue it with `hotdesk submit`.");
  Object.assign(request.task, {
    timeLimitMs: limited("A time limit", asked.time, timeMs, maxTimeMs, "jobs.maxTime"),
    notBeforeWallMs: asked.at ?? null,
    ...dependenciesOf(asked),
    needs: [...new Set(asked.needs.map((name) => daemon.model(name).spec.name))],
    retriesLeft: retries,
    preemptible,
    ...(asked.hold && { isHeld: true }),
    ...(asked.requeue && { requeuesIfInterrupted: true }),
  } satisfies Partial<Task>);
  if (signal)
    request.task.warningSignal = checkedWarning({ ...signal, ...(to && { to }) }, request.task.timeLimitMs);
  addFiles(request, asked);
  request.array = array;
  if (array?.params) request.details.gridHash = hashOf(JSON.stringify(asked.params));
  request.details.retries = retries;
  // Only the scheduler can keep such terms, so a job that has any needs a lease of its own.
  const hasTerms =
    asked.time ??
    asked.signal ??
    asked.at ??
    asked.image ??
    (request.task.after.length || asked.needs.length || retries || asked.hold || asked.script);
  const client = request.details.process;
  if (!hasTerms && request.task.parent !== null && client)
    request.withinParent = { key: nestedKeyOf(client), within: asked.within_run ?? null, claim: stated };
}

export function checkedWarning(signal: NonNullable<Task["warningSignal"]>, timeLimitMs: number | null) {
  if (timeLimitMs === null) invalid("--signal warns of a time limit, and the job has none.", "Add --time.");
  else if (signal.beforeMs >= timeLimitMs)
    invalid(
      `--signal would be sent as the job starts, since its time limit is ${formatDuration(timeLimitMs)}.`,
      "Give a shorter time after the @, or a longer --time.",
    );
  return signal;
}

export function adoptionOf(
  daemon: Daemon,
  actor: Actor,
  asked: z.output<typeof requests.adopt>,
): SubmissionRequest {
  // An adoption is granted whatever else is there, so a stated size would be best_effort by another name.
  if ([asked.gpus, asked.vram, asked.memory, asked.cpus, asked.device[0]].some((size) => size !== undefined))
    requireScope(actor, "admin", "adopt a process at a stated size");
  const identity = ownProcess(actor, asked.pid);
  checkName(daemon, asked.name);
  const [measured, stated] = [daemon.submissions.measure(identity), statedClaim(asked)];
  const isPlacedAsStated = measured.gpus === 0 || asked.device.length > 0;
  const cards = stated.gpus === 0 ? measured : isPlacedAsStated ? stated : { ...measured, vram: stated.vram };
  return {
    kind: "job",
    name: asked.name ?? nameOf([processInfo(asked.pid)?.name ?? ""]),
    claim: { ...cards, memoryMib: asked.memory ?? measured.memoryMib, centiCpus: stated.centiCpus },
    owner: actor.account.name,
    project: asked.project ?? null,
    priority: 0,
    task: { ...taskOf(daemon, actor), onConflict: "best_effort", adopted: true },
    details: { ...NO_DETAILS, process: identity },
    array: null,
    withinParent: null,
  };
}
