import fc from "fast-check";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Channel } from "../../src/delivery/channel.js";

beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

function channelOf(deadlineMs = 1000) {
  const onQuarantine = vi.fn();
  const channel = new Channel({ deadlineMs: () => deadlineMs, missed: () => "late", onQuarantine });
  const issue = () => Object.assign(channel.issue(), { onCut: vi.fn() });
  const sent = (awaited) => {
    const ticket = issue();
    ticket.send(awaited);
    return ticket;
  };
  return { channel, onQuarantine, issue, sent };
}

test("a ticket is sent once and settles once, and a late result is ignored", () => {
  const { channel, issue } = channelOf();
  const ticket = issue();
  expect([ticket.state, ticket.deliver()]).toEqual(["queued", false]);
  expect([ticket.send(), ticket.send(), ticket.state]).toEqual([true, false, "in_flight"]);
  expect([ticket.deliver(), ticket.fail("late", { permanent: true }), ticket.cancel()]).toEqual([
    true,
    false,
    false,
  ]);
  expect([ticket.state, channel.cause]).toEqual(["delivered", undefined]);
});

test("a permanent failure fails every open ticket with the first cause, and refuses new ones", () => {
  const { channel, onQuarantine, issue, sent } = channelOf();
  const [passing, first, flying, queued] = [sent(), sent(), sent(), issue()];
  passing.fail("a hiccup");
  expect(flying.state).toBe("in_flight");
  first.fail("refused", { permanent: true });
  channel.quarantine("something else");
  for (const ticket of [flying, queued, issue()])
    expect(ticket).toMatchObject({ state: "failed", cause: "refused" });
  expect([flying.wasSent, queued.wasSent, queued.send()]).toEqual([true, false, false]);
  expect([onQuarantine.mock.calls, flying.onCut.mock.calls]).toEqual([[["refused"]], [["refused"]]]);
});

test("progress on any ticket moves the deadline, and a new ticket does not", () => {
  const { channel, sent } = channelOf();
  const [silent, moving] = [sent(), sent()];
  vi.advanceTimersByTime(900);
  moving.progress();
  vi.advanceTimersByTime(900);
  sent();
  expect(channel.cause).toBeUndefined();
  vi.advanceTimersByTime(110);
  expect(silent).toMatchObject({ state: "failed", cause: "late" });
});

test("there is no deadline while a reader is slow, or while nothing is owed", () => {
  const { channel, sent } = channelOf();
  const [slow, behind] = [sent(), sent(), sent("nobody")];
  slow.awaits("reader");
  vi.advanceTimersByTime(60_000);
  slow.cancel();
  vi.advanceTimersByTime(900);
  behind.cancel();
  vi.advanceTimersByTime(60_000);
  expect(channel.cause).toBeUndefined();
});

test("the waits of clients that give up add up, and an error excuses only its own", () => {
  const { channel, sent } = channelOf();
  const waitFor = (ms, end) => {
    const ticket = sent();
    vi.advanceTimersByTime(ms);
    ticket[end]();
    vi.advanceTimersByTime(60_000);
  };
  for (const end of ["cancel", "excuse", "cancel"]) waitFor(450, end);
  sent();
  vi.advanceTimersByTime(450);
  sent().excuse();
  expect(channel.cause).toBeUndefined();
  vi.advanceTimersByTime(110);
  expect(channel.cause).toBe("late");
});

test("an answer that came while we stood still is read before the deadline counts", () => {
  const { channel, sent } = channelOf();
  const ticket = sent();
  setTimeout(() => ticket.progress(), 1000);
  vi.advanceTimersByTime(1500);
  expect(channel.cause).toBeUndefined();
});

test("closing waits for open tickets, but only so long", async () => {
  const { channel, issue, sent } = channelOf(Infinity);
  const [quick, slow] = [sent(), sent()];
  const closed = channel.close("shutdown", 2000);
  expect(issue().state).toBe("failed");
  await vi.advanceTimersByTimeAsync(1999);
  quick.deliver();
  await vi.advanceTimersByTimeAsync(1);
  await closed;
  expect([quick.state, slow.state, slow.cause]).toEqual(["delivered", "cancelled", "shutdown"]);
});

test("whatever is done to a channel, each ticket is settled exactly once, and no timer is left", () => {
  const verbs = ["issue", "send", "progress", "deliver", "fail", "permanent", "cancel", "reader", "time"];
  const steps = fc.array(fc.tuple(fc.constantFrom(...verbs), fc.nat()), { maxLength: 60 });
  const property = fc.property(steps, (all) => {
    const { channel, onQuarantine, issue } = channelOf();
    const settled = new Map();
    for (const [verb, nth] of all) {
      const ticket = [...settled.keys()][nth % settled.size];
      if (verb === "issue") {
        const issued = issue();
        settled.set(issued, issued.isOpen ? 0 : 1);
      } else if (verb === "time") vi.advanceTimersByTime(600);
      else if (verb === "reader") ticket?.awaits("reader");
      else if (verb === "send" || verb === "progress") ticket?.[verb]();
      else if (verb === "permanent" ? ticket?.fail("broken", { permanent: true }) : ticket?.[verb]("cause"))
        settled.set(ticket, settled.get(ticket) + 1);
    }
    void channel.close("shutdown");
    for (const [ticket, times] of settled)
      expect([ticket.isOpen, times + ticket.onCut.mock.calls.length]).toEqual([false, 1]);
    expect(onQuarantine.mock.calls.length).toBeLessThanOrEqual(1);
    expect(vi.getTimerCount()).toBe(0);
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});
