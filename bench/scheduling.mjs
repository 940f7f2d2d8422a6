// One decision on eight full cards: all the turns from a job's exit until its room has been granted again.
import { Chance } from "../test/sim/chance.mjs";
import { configOf, Machine, submissionOf } from "./machine.mjs";
import { interleave, judge, ratios, show } from "./measure.mjs";

const DECISIONS = 40;
const USERS = ["ana", "bo", "cy", "di", "ed"];
const QUEUES = {
  "in 8 sizes": (chance) => chance.oneOf(2, 4, 6, 8, 12, 16, 20, 23) * 1024,
  "each of another size": (chance) => 2048 + chance.upTo(21 * 1024),
};

function decider(config, waiting, sizeOf) {
  const [machine, chance] = [new Machine(8, config), new Chance(1)];
  const { holders, waiters } = machine.state;
  const fill = () => {
    for (let count = waiters.size; count < waiting; count++) {
      const submission = submissionOf({ name: "job", vram: sizeOf(chance), owner: chance.among(USERS) });
      machine.send({ type: "submitted", caller: 0, submission });
    }
    machine.settle();
  };
  machine.settle();
  return () => {
    let totalMs = 0;
    for (let count = 0; count < DECISIONS; count++) {
      fill();
      const [{ lease }] = holders;
      const startMs = performance.now();
      machine.send({ type: "exited", token: lease.token, exitCode: 0 });
      machine.settle();
      totalMs += performance.now() - startMs;
    }
    return totalMs / DECISIONS;
  };
}

export default async function measure(rig) {
  for (const [name, sizeOf] of Object.entries(QUEUES)) {
    const [few, many] = [1000, 10_000].map((waiting) => decider(configOf(rig), waiting, sizeOf));
    const times = await interleave({ "1,000 waiting": few, "10,000 waiting": many });
    show(`One decision in ms, with five users' jobs ${name}`, times);
    judge("ten times the queue", ratios(times["10,000 waiting"], times["1,000 waiting"]), { most: 12 });
    judge("ms", times["10,000 waiting"], { most: 10 });
  }
}
