// npm run simulate -- [--steps N] [--from SEED]    runs one seed after another
// npm run simulate -- --seed SEED                  replays one, and prints all that happens in it

import { fileURLToPath } from "node:url";
import { inspect, parseArgs } from "node:util";
import { runnerImport } from "vite";

// Vite runs the product's TypeScript source, which Node 20 cannot.
const { Simulation } = (await runnerImport(fileURLToPath(new URL("simulation.mjs", import.meta.url)))).module;

const text = { type: "string" };
const { values } = parseArgs({
  options: { steps: text, from: text, seed: text, "keep-going": { type: "boolean" } },
});

function describe(value) {
  if (typeof value === "string") return value;
  const { holder, workload, workloads, reading, models, ...rest } = value;
  const { progress } = rest;
  if (progress?.workload) return `[${progress.workload.id}] ${progress.phase}: ${progress.message}`;
  const about = [holder, workload, ...(workloads ?? [])].flatMap((one) =>
    one ? `${one.name} (${one.id})` : [],
  );
  const brief = value.type
    ? {
        ...rest,
        ...(about.length > 0 && { about }),
        ...(reading?.devices && { used: reading.devices.map(({ usedMib }) => usedMib) }),
      }
    : value;
  return inspect(brief, { depth: 4, breakLength: Infinity, compact: true });
}

function simulate(seed, log) {
  const simulation = new Simulation(seed, {
    log: log && ((...parts) => log(simulation.timeline.elapsedMs, ...parts.map(describe))),
  });
  try {
    simulation.run();
  } catch (error) {
    console.error(
      `${error.promise ? error.message : error.stack}\nReplay it with: npm run simulate -- --seed ${seed}`,
    );
    process.exitCode = 1;
  }
  return simulation;
}

const total = { steps: 0, runs: 0, crashes: 0, launches: 0, parks: 0 };
const wanted = values.seed ? 1 : Number(values.steps ?? 10_000_000);
for (let seed = Number(values.seed ?? values.from ?? 1); total.steps < wanted; seed++) {
  const { steps, lives, promises, checkpoints } = simulate(seed, values.seed && console.log);
  total.steps += steps;
  total.runs += 1;
  total.crashes += lives - 1;
  total.launches += promises.tokens.size;
  total.parks += checkpoints.parks;
  if (process.exitCode && !values["keep-going"]) break;
}
console.log(JSON.stringify(total));
