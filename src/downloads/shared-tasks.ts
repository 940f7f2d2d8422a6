/** Runs a few downloads at a time. Callers of the same one share it, and it is called off when the last has left. */
import { fail, ProblemError } from "../common/problem.js";
import type { DownloadProgress, Reporter } from "./progress.js";

export interface Caller extends Pick<Reporter, "onProgress"> {
  onNote?: Reporter["onNote"];
  signal?: AbortSignal | undefined;
}

type Work<T> = (reporter: Reporter, signal: AbortSignal) => Promise<T>;

interface Task<T> {
  work: Work<T>;
  callers: Set<Caller & { resolve(result: T): void; reject(error: unknown): void }>;
  /** Set once it runs. */
  stop?: AbortController;
  latest?: DownloadProgress;
}

const cancelled = () =>
  new ProblemError({
    code: "cancelled",
    message: "The download was cancelled.",
    hint: "Run the command again to resume it.",
  });

export class SharedTasks<T> {
  /** In order of arrival. */
  private readonly tasks = new Map<string, Task<T>>();
  private running = 0;

  constructor(private readonly limits: { running: number; waiting: number }) {}

  /** `work` is used only if no task has this key. */
  join(key: string, work: Work<T>, caller: Caller): Promise<T> {
    const { signal } = caller;
    return new Promise<T>((resolve, reject) => {
      if (signal?.aborted) throw cancelled();
      const task = this.tasks.get(key) ?? this.add(key, work);
      const leave = () => {
        task.callers.delete(member);
        member.reject(cancelled());
        if (task.callers.size === 0) this.callOff(key, task);
      };
      const settling =
        <Value>(settle: (value: Value) => void) =>
        (value: Value) => {
          signal?.removeEventListener("abort", leave);
          settle(value);
        };
      const member = { ...caller, resolve: settling(resolve), reject: settling(reject) };
      task.callers.add(member);
      signal?.addEventListener("abort", leave);
      this.startNext();
      if (!task.stop) caller.onNote?.("Waiting for other downloads to end.");
      if (task.latest) caller.onProgress(task.latest);
    });
  }

  close(): void {
    for (const [key, task] of this.tasks) {
      for (const caller of task.callers) caller.reject(cancelled());
      this.callOff(key, task);
    }
  }

  private add(key: string, work: Work<T>): Task<T> {
    if (this.tasks.size >= this.limits.running + this.limits.waiting)
      fail(
        "queue_full",
        `${this.tasks.size} downloads are under way or waiting.`,
        "Try again once some have finished.",
      );
    const task: Task<T> = { work, callers: new Set() };
    this.tasks.set(key, task);
    return task;
  }

  private callOff(key: string, task: Task<T>): void {
    if (this.tasks.get(key) === task) this.tasks.delete(key);
    task.stop?.abort();
  }

  private startNext(): void {
    for (const [key, task] of this.tasks)
      if (!task.stop && this.running < this.limits.running) void this.run(key, task);
  }

  private async run(key: string, task: Task<T>): Promise<void> {
    const { callers } = task;
    const reporter: Reporter = {
      onProgress(progress) {
        task.latest = progress;
        for (const caller of callers) caller.onProgress(progress);
      },
      onNote(message) {
        for (const caller of callers) caller.onNote?.(message);
      },
    };
    task.stop = new AbortController();
    this.running++;
    try {
      const result = await task.work(reporter, task.stop.signal);
      for (const caller of callers) caller.resolve(result);
    } catch (error) {
      for (const caller of callers) caller.reject(error);
    } finally {
      this.running--;
      if (this.tasks.get(key) === task) this.tasks.delete(key);
      this.startNext();
    }
  }
}
