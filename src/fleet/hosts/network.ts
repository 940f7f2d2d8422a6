/** This host's way to the others through Valkey: who they are, and encrypted messages to and from them. */
import { randomUUID } from "node:crypto";
import type { FleetOptions } from "../../config/options.js";
import { sleep } from "../../system/time.js";
import type { Message } from "../messages.js";
import { type OnRow, Registry } from "./registry.js";
import { Seal } from "./seal.js";
import { Valkey } from "./valkey.js";

const FIRST_CONNECT_WAIT_MS = 3000;

interface Envelope {
  from: string;
  expiresAtMs: number;
  message: Message;
}

export class FleetNetwork {
  readonly boot = randomUUID();
  /** Aborts once the first try at connecting has succeeded or failed. */
  readonly firstTry = new AbortController();
  readonly seal: Seal;
  readonly valkey: Valkey;
  readonly registry: Registry;
  private lastStampMs = 0;

  constructor(
    readonly options: FleetOptions,
    readonly identity: string,
    onRow: OnRow,
  ) {
    this.seal = new Seal(options.secret);
    this.valkey = new Valkey(options.url);
    this.registry = new Registry(options, this.seal, onRow);
  }

  /** Reads the registry now, or rejects soon. */
  async refresh(): Promise<void> {
    await sleep(FIRST_CONNECT_WAIT_MS, this.firstTry.signal);
    await this.valkey.ask(({ redis }) => this.registry.read(redis));
  }

  /** Best effort. A message expires with its host's row, so none is still valid once that host counts as silent. */
  async send(host: string, message: Message): Promise<void> {
    const { row, state } = this.registry.host(host) ?? {};
    if (!row || state !== "alive") return;
    const envelope: Envelope = { from: this.options.name, expiresAtMs: row.expiresAtMs, message };
    const text = this.seal.close(["message", host, row.identity], envelope);
    await this.valkey
      .ask((connection) => connection.enqueue(host, message.type, text))
      .catch(() => undefined);
  }

  open(data: unknown): Envelope | undefined {
    return this.seal.open(["message", this.options.name, this.identity], data);
  }

  /** The wall clock's time, made to rise with each call, so that it orders this host's rows and reports. */
  stamp(): number {
    this.lastStampMs = Math.max(Date.now(), this.lastStampMs + 1 / 64);
    return this.lastStampMs;
  }
}
