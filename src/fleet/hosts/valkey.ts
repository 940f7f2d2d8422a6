/** The connections to Valkey, which fail and reconnect together, so that the set is never half alive. */
import { Queue, Worker } from "bullmq";
import { Redis, type RedisOptions } from "ioredis";
import { messageOf, type Problem, ProblemError } from "../../common/problem.js";
import { sleep } from "../../system/time.js";

const TIMEOUT_MS = 3000;
const RETRY_MS = [100, 2000] as const;
const CONCURRENCY = 16;
export const PREFIX = "hotdesk";

const OPTIONS = { lazyConnect: true, retryStrategy: null, connectTimeout: TIMEOUT_MS } satisfies RedisOptions;
const BULLMQ = { prefix: PREFIX, skipVersionCheck: true };
const KEEP_NOTHING = { removeOnComplete: true, removeOnFail: true };

/** One set of clients, from connecting until the first failure of any. */
export class ValkeyConnection {
  readonly redis: Redis;
  private readonly failure = new AbortController();
  private readonly clients: Redis[] = [];
  private readonly queues = new Map<string, Queue>();
  private worker: Worker | undefined;

  constructor(private readonly url: string) {
    this.redis = this.client({ enableOfflineQueue: false, commandTimeout: TIMEOUT_MS });
  }

  /** Aborts, with the cause, when the connection is over. */
  get signal(): AbortSignal {
    return this.failure.signal;
  }

  async subscribe(channel: string, hear: (text: string) => void): Promise<void> {
    const subscriber = this.client({ commandTimeout: TIMEOUT_MS });
    subscriber.on("message", (_, text) => hear(text));
    await subscriber.subscribe(channel);
  }

  /** A BullMQ job is complete once `take` has resolved. */
  consume(host: string, take: (data: unknown) => Promise<void>): void {
    const connection = this.client({ maxRetriesPerRequest: null });
    const options = { ...BULLMQ, connection, concurrency: CONCURRENCY, drainDelay: 10 };
    this.worker = new Worker(`to-${host}`, ({ data }) => take(data), options).on("error", this.end);
  }

  async enqueue(host: string, name: string, data: string): Promise<void> {
    const options = { ...BULLMQ, connection: this.redis, streams: { events: { maxLen: 100 } } };
    const queue = this.queues.get(host) ?? new Queue(`to-${host}`, options).on("error", this.end);
    this.queues.set(host, queue);
    await queue.add(name, data, KEEP_NOTHING);
  }

  readonly end = (cause: unknown): void => {
    if (this.signal.aborted) return;
    this.failure.abort(cause);
    this.worker?.close(true).catch(() => undefined);
    for (const client of this.clients) client.disconnect();
  };

  private client(options: Omit<RedisOptions, "replyMapping">): Redis {
    this.signal.throwIfAborted();
    const client = new Redis(this.url, { ...OPTIONS, ...options });
    this.clients.push(client);
    return client.on("error", this.end).on("end", () => this.end(new Error("it closed the connection")));
  }
}

export class Valkey {
  /** Valkey's host and port, without the password. */
  readonly address: string;
  fault: Problem | null;
  private connection: ValkeyConnection | undefined;
  private readonly closing = new AbortController();

  constructor(private readonly url: string) {
    this.address = new URL(url).host;
    this.fault = this.problemOf("it has not answered yet");
  }

  /** Keeps connecting until `close`. Valkey counts as connected once `onUp` has resolved. */
  async run(onUp: (connection: ValkeyConnection) => Promise<void>, onChange: () => void): Promise<void> {
    const { signal } = this.closing;
    for (let waitMs: number = RETRY_MS[0]; !signal.aborted; waitMs = Math.min(2 * waitMs, RETRY_MS[1])) {
      const connection = new ValkeyConnection(this.url);
      const ended = new Promise((resolve) => connection.signal.addEventListener("abort", resolve));
      const connect = async () => {
        await connection.redis.connect();
        await onUp(connection);
        connection.signal.throwIfAborted();
        this.fault = null;
        waitMs = RETRY_MS[0];
        onChange();
      };
      this.connection = connection;
      connect().catch(connection.end);
      await ended;
      this.fault = this.problemOf(connection.signal.reason);
      if (!signal.aborted) onChange();
      await sleep(waitMs, signal);
    }
  }

  /** Rejects at once while there is no connection. Any failure of `question` ends the connection. */
  async ask<T>(question: (connection: ValkeyConnection) => Promise<T>): Promise<T> {
    const { connection, fault } = this;
    if (fault || !connection) throw new ProblemError(fault ?? this.problemOf("it has not answered yet"));
    try {
      return await question(connection);
    } catch (error) {
      connection.end(error);
      throw new ProblemError(this.problemOf(connection.signal.reason));
    }
  }

  close(): void {
    this.closing.abort();
    this.connection?.end(new Error("this host has left the fleet"));
  }

  private problemOf(cause: unknown): Problem {
    if (cause instanceof ProblemError) return cause.problem;
    const text = (messageOf(cause) || `${(cause as NodeJS.ErrnoException).code}`).replace(/\.$/, "");
    return {
      code: "fleet_unavailable",
      message: `Valkey at ${this.address} cannot be used (${text}).`,
      hint: "Check it, and the address and password in `fleet.url`. Work with no --host is not affected, and the fleet catches up once it answers.",
      retryAfterMs: RETRY_MS[1],
    };
  }
}
