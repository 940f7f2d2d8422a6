/** Where a request can be sent: through the door of a model here, or on to another host. */
import type { Dispatcher } from "undici";
import type { Problem } from "../core/problem.js";
import type { Ticket } from "../delivery/channel.js";
import type { Offering } from "./catalog.js";
import type { Reply } from "./reply.js";

/** One request's way there. */
export interface Passage {
  readonly door: {
    readonly url: URL;
    readonly pool: Dispatcher;
    withKey(headers: string[]): string[];
    problem(what: string): Problem;
  };
  readonly ticket: Ticket<Problem>;
  /** Nothing of it was sent, so something else can have it. */
  readonly mayGoElsewhere: boolean;
  /** Whether a POST to this path starts work that outlasts its answer. */
  startsWork(path: string): boolean;
  setWorking(working: boolean): void;
  answered(status: number, receipt?: string): void;
  dropped(): void;
  broke(error: NodeJS.ErrnoException, what: string): Problem | undefined;
}

/** Names the admin whose request one host sends on to another. It is believed only on a connection between hosts. */
export const ADMIN_HEADER = "hotdesk-admin";

/** What the gateway asks of the fleet. */
export interface Peers {
  /** The models of the other hosts. */
  offerings(): Offering[];
  /** Ways to the hosts that are to be tried before this one, the best first. */
  ahead(model: string, reply: Reply): Iterable<Passage>;
  /** Why no other host took a model that some host has. */
  obstacleTo(model: string): Problem | undefined;
  /** Takes over a connection that another host asks to have encrypted. */
  accept(reply: Reply): void;
}
