// A made-up week of a small lab, under hotdesk's real core and under two baselines.
import { figure, judge, median, ratios } from "./measure.mjs";
import { fixedSplit, inOrderOfArrival } from "./week/baselines.mjs";
import { Desk } from "./week/desk.mjs";
import { Lab } from "./week/lab.mjs";
import { traceOf } from "./week/trace.mjs";

/** Settings are tuned on the seeds 1 to 3, and reported on these. */
const SEEDS = (process.env.SEEDS ?? "11,12,13,14,15").split(",").map(Number);
const [WORK, P99] = ["GPU time doing work, %", "request wait p99, s"];

const BASELINES = { "in order of arrival": inOrderOfArrival, "a fixed split": fixedSplit };
/** To try other settings: `SETUPS='{"long grace": {"config": {"sharing": {"grace": "1h"}}}}'`. */
const SETUPS = process.env.SETUPS
  ? JSON.parse(process.env.SETUPS)
  : {
      hotdesk: {},
      "hotdesk, jobs preemptible": { preemptible: true },
      "hotdesk, room kept for models": { keepsRoom: true },
    };

export default async function measure(rig) {
  for (const cards of [1, 4]) {
    const traces = SEEDS.map((seed) => traceOf(seed, cards));
    const replay = (schedulerOf) =>
      traces.map((trace) => new Lab(trace)).map((lab) => lab.run(schedulerOf(lab)));
    const results = Object.fromEntries([
      ...Object.entries(BASELINES).map(([name, schedulerOf]) => [name, replay(schedulerOf)]),
      ...Object.entries(SETUPS).map(([name, setup]) => [name, replay((lab) => new Desk(lab, rig, setup))]),
    ]);
    const of = (name, key) => results[name].map((run) => run[key]);
    const keys = Object.keys(Object.values(results)[0][0]);
    console.log(
      `\nA week on ${cards === 1 ? "one card" : `${cards} cards`}: the median of ${SEEDS.length} seeds`,
    );
    console.log(`| | ${keys.join(" | ")} |`);
    for (const name of Object.keys(results))
      console.log(`| ${name} | ${keys.map((key) => figure(median(of(name, key)))).join(" | ")} |`);
    const [better] = Object.keys(BASELINES).sort((a, b) => median(of(b, WORK)) - median(of(a, WORK)));
    const [sooner] = Object.keys(BASELINES).sort((a, b) => median(of(a, P99)) - median(of(b, P99)));
    for (const name of Object.keys(SETUPS)) {
      judge(`${name}: work against ${better}`, ratios(of(name, WORK), of(better, WORK)), { least: 1.5 });
      judge(`${name}: p99 against ${sooner}`, ratios(of(name, P99), of(sooner, P99)), { most: 1 });
    }
  }
}
