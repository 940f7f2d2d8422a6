// One decision on eight full cards: the longest turn of the core after a job's exit, in which its room is granted again.
import { Chance } from "../test/sim/chance.mjs";
import { configOf, Machine, submissionOf } from "./machine.mjs";
import { interleave, judge, mean, pick, ratios, show } from "./measure.mjs";

const DECISIONS = 100;
const USERS = ["ana", "bo", "cy", "di", "ed"];
const QUEUES = {
  "in 8 sizes": (chance) => chance.oneOf(2, 4, 6, 8, 12, 16, 20, 23) * 1024,
  "each of another size": (chance) => 2048 + chance.upTo(21 * 1024),
};

function decider(config, waiting, sizeOf) {
  const [machine, chance] = [new Machine(8, config, { sessions: () => new Map() }), new Chance(1)];
  const { holders, waiters } = machine.state;
  const submit = (terms) => machine.send({ type: "submitted", caller: 0, submission: submissionOf(terms) });
  machine.settle();
  for (const owner of USERS.slice(0, 2))
    submit({
      kind: "session",
      name: "notebook",
      vram: 6144,
      owner,
      clocks: { idleMs: 43_200_000, maxMs: null },
    });
  return () => {
    const [longest, all] = [[], []];
    while (all.length < DECISIONS) {
      for (let count = waiters.size; count < waiting; count++)
        submit({ name: "job", vram: sizeOf(chance), owner: chance.among(USERS) });
      machine.settle();
      const { lease } = [...holders].find(({ kind }) => kind === "job");
      machine.send({ type: "exited", token: lease.token, exitCode: 0 });
      const turnsMs = machine.settle();
      longest.push(Math.max(...turnsMs));
      all.push(turnsMs.reduce((sum, ms) => sum + ms));
    }
    return { longest: mean(longest), all: mean(all) };
  };
}

export default async function measure(rig) {
  for (const [name, sizeOf] of Object.entries(QUEUES)) {
    const [few, many] = [1000, 10_000].map((waiting) =>
      decider(configOf(rig, { budget: { memory: "256G", cpus: 64 } }), waiting, sizeOf),
    );
    const results = await interleave({ "1,000 waiting": few, "10,000 waiting": many });
    const times = pick(results, ({ longest }) => longest);
    show(`One decision in ms, with five users' jobs ${name}`, times);
    judge("ten times the queue", ratios(times["10,000 waiting"], times["1,000 waiting"]), { most: 12 });
    judge("ms", times["10,000 waiting"], { most: 10 });
    show(
      "All the turns from an exit until the next jobs run and have been measured",
      pick(results, ({ all }) => all),
    );
  }
}
