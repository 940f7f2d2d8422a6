/** The `notify` targets: which of them hear of what, and a courier for each. */
import { messageOf } from "../common/problem.js";
import type { OutgoingEvent } from "../store/outbox.js";
import { noticeBody } from "./payload.js";
import { EventSender, type SenderParts } from "./sender.js";
import type { Subscriptions } from "./subscriptions.js";
import { hears, type OutgoingNotice, type Target } from "./target.js";

/** What an event in flight gets at shutdown. */
const FAREWELL_MS = 2000;

/** No name in the config has a line break. */
export const keyOf = (subscription: number): string => `\n${subscription}`;

export class Notifier {
  couriers: EventSender[] = [];
  private configured: Target[] = [];

  constructor(
    private readonly post: SenderParts,
    readonly subscriptions: Subscriptions,
  ) {}

  /** With no targets from the config, it takes up a change to the users' own. */
  configure(configured = this.configured): void {
    const { post } = this;
    this.configured = configured;
    const own = this.subscriptions.all.map(({ id, owner, uid, ...target }) => ({
      ...{ ...target, key: keyOf(id) },
      of: { owner, uid },
    }));
    const targets = [...configured, ...own];
    const earlier = new Map(this.couriers.map((courier) => [courier.target.key, courier]));
    this.couriers = targets.map((target) => {
      const courier = earlier.get(target.key);
      earlier.delete(target.key);
      courier?.reconfigure(target);
      return courier ?? new EventSender(target, post);
    });
    for (const courier of earlier.values()) void courier.close(0);
    try {
      // Made now, so that a receiver can be given it before the first event.
      if (targets.some(({ secret }) => secret === null)) post.defaultSecret();
      post.outbox.forgetAllBut(
        targets.map(({ key }) => key),
        Date.now(),
      );
    } catch (error) {
      post.journal.warn(`notify: ${messageOf(error)}.`);
    }
  }

  /** To be stored together with what they are about. */
  eventsOf(notices: readonly OutgoingNotice[], daemons: string, host: string): OutgoingEvent[] {
    return notices.flatMap((notice) => {
      const targets = this.couriers.flatMap(({ target }) => (hears(target, notice) ? target.key : []));
      return targets.length > 0
        ? { targets, bodyOf: (id: number) => noticeBody(id, notice, notice.workload.owner ?? daemons, host) }
        : [];
    });
  }

  /** On a later turn of the event loop, so that a hook's start holds up no effect. */
  noticeNews(): void {
    setImmediate(() => {
      for (const courier of this.couriers) courier.noticeNews();
    });
  }

  async close(): Promise<void> {
    await Promise.all(this.couriers.map((courier) => courier.close(FAREWELL_MS)));
  }
}
