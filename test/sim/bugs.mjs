// Bugs to plant, so that the simulator can be shown to catch them. Each sits between the simulator and the product, and
// tampers with the events that go in, or with the commits and effects that come out. The checks see only the simulator's
// side, so to them the daemon has the bug. No bug names a function or a file of the core.
import { Writer } from "../../src/daemon/loop/writer.js";

/**
 * `bug.event(event, context)` returns the event that the core gets instead, or nothing. `bug.effect` and `bug.commit` get
 * the real step as `pass`. `context` has the core's `state`, a `memory` for this daemon's life, and `send`.
 */
export function writerWith(bug, state, daemon) {
  const {
    event = (same) => same,
    effect = (same, pass) => pass(same),
    commit = (same, pass) => pass(same),
  } = bug;
  const writer = new Writer(state, {
    takeActivity: () => daemon.takeActivity(),
    shortage: () => daemon.shortage(),
    warn: (message) => daemon.warn(message),
    commit: (changes) => commit(changes, (one) => daemon.commit(one)),
    carryOut: (one) => effect(one, (passed) => daemon.carryOut(passed), context),
  });
  const context = { state, memory: {}, send: (one) => daemon.send(one) };
  const send = writer.send.bind(writer);
  writer.send = (one) => {
    const changed = event(one, context);
    if (changed) send(changed);
  };
  return writer;
}

const onEvent = (type, change) => ({
  event: (event, context) => (event.type === type ? change(event, context) : event),
});
const onEffect = (type, change) => ({
  effect: (effect, pass, context) => (effect.type === type ? change(effect, pass, context) : pass(effect)),
});
const onDevices = (change) =>
  onEvent("gpus_read", (event) => ({
    ...event,
    reading: { ...event.reading, devices: event.reading.devices.map(change) },
  }));
const onSessions = (change) =>
  onEvent("sessions_read", (event) => ({
    ...event,
    sessions: new Map(
      [...event.sessions].map(([token, activity]) => [token, { ...activity, ...change(activity) }]),
    ),
  }));
const onSubmission = (change) =>
  onEvent("submitted", (event) => ({
    ...event,
    submission: { ...event.submission, ...change(event.submission) },
  }));
const withoutBacklogOf = (type) =>
  onEvent("recovered", (event) => ({
    ...event,
    backlog: event.backlog.filter(({ change }) => change.type !== type),
  }));
const idIn = (token) => Number(token.split("-")[1]);

/** The promise that breaks, what goes wrong, the bug, and for one that few runs show, the seed to search from. */
export const BUGS = [
  [
    1,
    "foreign use is not counted",
    onDevices((device) => {
      const ours = device.processes?.filter(({ user }) => user !== "other");
      const usedMib = ours?.reduce((total, process) => total + process.usedMib, 0);
      return ours
        ? { ...device, processes: ours, usedMib, freeMib: device.freeMib + device.usedMib - usedMib }
        : device;
    }),
  ],
  [
    1,
    "a card counts as larger than it is",
    onDevices((device) => ({ ...device, freeMib: device.freeMib && device.freeMib + 4096 })),
  ],
  [
    2,
    "a process that survives is taken for gone",
    onEvent("survived", ({ token }) => ({ type: "gone", token })),
  ],
  [
    2,
    "the card is not read again",
    {
      event(event, { memory }) {
        if (event.type === "gpus_read") memory.reading = event;
        return event;
      },
      effect(effect, pass, { state, memory, send }) {
        const isTearingDown = [...state.holders].some(({ stop }) => stop);
        if (effect.sensor === "gpu" && isTearingDown && memory.reading) send(memory.reading);
        else pass(effect);
      },
    },
  ],
  [3, "a stopping model stays open to requests", onEffect("close", () => undefined)],
  [
    3,
    "there is no drain",
    onEvent("configured", (event) => ({
      ...event,
      models: event.models.map((spec) => ({ ...spec, drainMs: 0 })),
    })),
  ],
  [4, "a heartbeat counts as work", onSessions(({ cpuMs }) => ({ cpuMs: cpuMs * 20 }))],
  [
    5,
    "what can never fit is queued",
    onSubmission(({ claim }) => claim.vram > 50_000 && { claim: { ...claim, vram: 1024 } }),
    5,
  ],
  [5, "a waiter is never looked at again", onEvent("prepared", () => undefined), 3],
  [
    6,
    "a failed write passes for a good one",
    {
      commit(changes, pass) {
        try {
          pass(changes);
        } catch {
          // This is the bug.
        }
      },
    },
  ],
  [
    6,
    "an exit code is let go before it is stored",
    { commit: (changes, pass) => pass({ ...changes, attempts: [] }) },
  ],
  [6, "a restart forgets the rest of an array", withoutBacklogOf("submit"), 3],
  [6, "the exit code of a stopped job is dropped", onEvent("gone", ({ type, token }) => ({ type, token }))],
  [
    6,
    "a restart forgets the queue",
    onEvent("recovered", (event) => ({ ...event, workloads: event.workloads.filter(({ lease }) => lease) })),
  ],
  [
    7,
    "two attempts share a token",
    onEffect("launch", (effect, pass) => {
      effect.holder.attempts = 0;
      pass(effect);
    }),
  ],
  [8, "a caller is answered twice", onEffect("refuse", (effect, pass) => [effect, effect].map(pass))],
  [8, "a caller is dropped unanswered", onEffect("refuse", () => undefined)],
  [9, "a restart forgets the rest of a stop", withoutBacklogOf("cancel"), 3],
  [
    9,
    "a stop leaves a launch to go on",
    onEvent("stop", (event, { state }) => {
      const isLaunching = (id) => [...state.holders].some((one) => one.id === id && one.state === "starting");
      return { ...event, ids: event.ids.filter((id) => !isLaunching(id)) };
    }),
  ],
  [
    9,
    "an old attempt's event reaches its successor",
    {
      event(event, { memory, send }) {
        if (event.type === "exited") memory[idIn(event.token)] = event;
        const earlier = event.type === "started" && memory[idIn(event.token)];
        if (earlier) send({ ...earlier, token: event.token });
        return event;
      },
    },
  ],
  [
    10,
    "a card that cannot be read counts as it last did",
    onEvent("gpus_read", (event, { memory }) => {
      if (event.reading.faults.length === 0) memory.reading = event;
      return memory.reading ?? event;
    }),
  ],
  [10, "a session that cannot be asked counts as idle", onSessions(() => ({ unknown: false })), 17],
  [
    11,
    "the card is not read before a restore",
    onEffect("checkpoint_call", (effect, pass) => {
      const isReturning = effect.call === "inspect" && effect.holder.state === "parked";
      pass(isReturning ? { ...effect, call: "restore" } : effect);
    }),
    21,
  ],
  [
    11,
    "foreign use that comes after the grant is overlooked",
    onEvent("gpus_read", (event, { state, memory }) => {
      if (
        ![...state.holders].some(
          ({ phase }) => phase.transfer?.awaits === "reading" && phase.name === "unparking",
        )
      )
        memory.reading = event;
      return memory.reading ?? event;
    }),
    270,
  ],
  [
    11,
    "a lock is taken for undone",
    onEvent("checkpoint_result", (event) =>
      event.result.state === "locked" ? { ...event, result: { state: "running" } } : event,
    ),
  ],
];
