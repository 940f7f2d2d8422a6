/** Takes a request to its model's backend, at once or after a wait, and counts it. */

import { shellWord } from "../common/format.js";
import { problemOf } from "../common/problem.js";
import type { GatewayOptions } from "../config/options.js";
import type { BackendRequest } from "../daemon/backends/backend.js";
import type { Daemon } from "../daemon/daemon.js";
import { Allowance } from "./allowance.js";
import { type Delivery, forward } from "./forward.js";
import type { Reply } from "./reply.js";
import { tunnel } from "./tunnel.js";

interface Call extends Delivery {
  model: string;
  stream: boolean;
  webSocket: boolean;
}

/** As nginx counts a client that left before the end. */
const HUNG_UP = 499;

export class Deliveries {
  private readonly waiting = new Allowance("waiting for a model", () => ({
    count: this.options().maxWaiting,
    bytes: this.options().maxWaitingBytes,
    maxBodyBytes: this.options().maxBodyBytes,
  }));

  constructor(
    private readonly daemon: Daemon,
    private readonly options: () => GatewayOptions,
  ) {}

  /** No promise is made for a model that is ready. */
  deliver(reply: Reply, call: Call, mayRetry = true): void {
    const { backends } = this.daemon;
    if (mayRetry && !call.poll) this.count(reply, call.model);
    const backend = call.poll ? backends.pollableBackend(call.model) : backends.openBackend(call.model);
    if (backend && (call.poll || backend.hasRoom))
      this.send(reply, call, backend.enter(!call.poll), mayRetry);
    else if (call.poll)
      reply.fail({
        code: "model_not_loaded",
        message: `${call.model} is not loaded, and a poll does not load it.`,
        hint: `Send it a request, or run \`hotdesk load ${shellWord(call.model)}\`.`,
      });
    else
      this.wait(reply, call)
        .then((proxied) => this.send(reply, call, proxied, mayRetry))
        .catch((error) => reply.fail(problemOf(error)));
  }

  private send(reply: Reply, call: Call, proxied: BackendRequest, mayRetry: boolean): void {
    const retry = () => {
      const { cause } = proxied.ticket;
      if (cause && !mayRetry) reply.fail(cause);
      else this.deliver(reply, call, false);
    };
    if (reply.response.destroyed) proxied.dropped();
    else if (!proxied.ticket.isOpen) retry();
    else if (call.webSocket) tunnel(proxied, reply, call, retry);
    else
      forward(proxied, reply, call, retry, (counts) =>
        this.daemon.parts.metrics.noteTokens(call.model, counts),
      );
  }

  private count({ response, arrivedAtMs }: Reply, model: string): void {
    response.on("close", () => {
      const status = response.writableFinished || response.statusCode === 101 ? response.statusCode : HUNG_UP;
      this.daemon.parts.metrics.noteRequest(model, status, performance.now() - arrivedAtMs);
    });
  }

  private async wait(reply: Reply, { model, body, stream }: Call): Promise<BackendRequest> {
    this.waiting.take(reply.origin, 1, body.length);
    const hangUp = new AbortController();
    const onClose = () => hangUp.abort();
    reply.response.once("close", onClose);
    if (stream) reply.keepAlive(this.options().keepAliveMs);
    try {
      return await this.daemon.backends.request(model, hangUp.signal);
    } finally {
      reply.response.off("close", onClose);
      this.waiting.giveBack(reply.origin, 1, body.length);
      this.daemon.parts.metrics.noteRequestWait(model, performance.now() - reply.arrivedAtMs);
    }
  }
}
