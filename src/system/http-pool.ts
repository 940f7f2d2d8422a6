/**
 * Connections to one server, each an undici `Client` with one request at a time. undici's own `Pool` searches all of its clients
 * twice for each request, and keeps every client that it has ever needed.
 *
 * The package's index is not imported. It also loads `fetch`, WebSockets, caches and mocks, which slow the daemon's start and stay
 * in its memory. The build bundles these three files, so a user's own version of undici cannot move them.
 */
import type { Dispatcher, Client as UndiciClient } from "undici";
import request from "undici/lib/api/api-request.js";
import buildConnector from "undici/lib/core/connect.js";
import Client from "undici/lib/dispatcher/client.js";

export class Pool {
  /** Every client that has a connection or a request. */
  private readonly clients = new Set<Client>();
  /** The last to fall idle is the next to be used, so that connections which are not needed time out. */
  private readonly idle: Client[] = [];
  private readonly options: UndiciClient.Options;
  private isClosed = false;

  constructor(
    private readonly origin: string,
    options: UndiciClient.Options = {},
  ) {
    // The clients share one connector, which holds the TLS sessions.
    this.options = { connect: buildConnector({}), ...options };
  }

  get stats(): { running: number } {
    return { running: [...this.clients].filter(({ stats }) => stats.running > 0).length };
  }

  /** A request never waits behind another. Every failure goes to `handler`. */
  dispatch(options: Dispatcher.DispatchOptions, handler: Dispatcher.DispatchHandler): void {
    const client = this.idle.pop();
    if (client) client.dispatch(options, handler);
    else this.dispatchOnNewClient(options, handler);
  }

  request(options: Dispatcher.RequestOptions): Promise<Dispatcher.ResponseData> {
    return request.call(this, options);
  }

  /** Refuses new requests, and lets those in flight finish. */
  async close(): Promise<void> {
    this.isClosed = true;
    await Promise.all([...this.clients].map((client) => client.close()));
  }

  /** Refuses new requests, and fails those in flight. */
  async destroy(): Promise<void> {
    this.isClosed = true;
    await Promise.all([...this.clients].map((client) => client.destroy()));
  }

  private dispatchOnNewClient(
    options: Dispatcher.DispatchOptions,
    handler: Dispatcher.DispatchHandler,
  ): void {
    const client = new Client(this.origin, this.options);
    const forgetIfUnused = () => {
      if (client.stats.size > 0) return;
      this.clients.delete(client);
      const at = this.idle.indexOf(client);
      if (at >= 0) this.idle.splice(at, 1);
    };
    this.clients.add(client);
    client.on("drain", () => this.clients.has(client) && this.idle.push(client));
    client.on("disconnect", forgetIfUnused).on("connectionError", forgetIfUnused);
    // A closed client refuses the request with undici's own error.
    if (this.isClosed) void client.close();
    client.dispatch(options, handler);
    // A client that has refused its first request will emit nothing.
    forgetIfUnused();
  }
}
