// Contenders take turns, round after round, so that whatever else the machine does falls on all alike.
export const ROUNDS = Number(process.env.ROUNDS ?? 5);

export function percentile(values, part) {
  const sorted = values.toSorted((a, b) => a - b);
  return sorted[Math.min(sorted.length - 1, Math.floor(part * sorted.length))];
}

export const median = (values) => percentile(values, 0.5);

export const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

export const figure = (value) =>
  Math.abs(value) >= 1000 ? Math.round(value).toLocaleString("en") : `${Number(value.toPrecision(3))}`;

/** The median, with the lowest and the highest round. */
export const spread = (values) =>
  `${figure(median(values))} (${figure(Math.min(...values))} to ${figure(Math.max(...values))})`;

/** By contender, what each round resolved to. A first round warms up, and is dropped. */
export async function interleave(contenders, rounds = ROUNDS) {
  const names = Object.keys(contenders);
  const results = Object.fromEntries(names.map((name) => [name, []]));
  for (let round = 0; round <= rounds; round++) {
    for (const name of round % 2 ? names.toReversed() : names) {
      const result = await contenders[name]();
      if (round > 0) results[name].push(result);
    }
  }
  return results;
}

export const each = (byName, make) =>
  Object.fromEntries(Object.entries(byName).map(([name, one]) => [name, make(one)]));

export const pick = (results, of) => each(results, (rounds) => rounds.map(of));

export async function timeMs(work) {
  const startMs = performance.now();
  await work();
  return performance.now() - startMs;
}

export function show(title, results) {
  console.log(`\n${title}`);
  for (const [name, values] of Object.entries(results))
    console.log(
      `  ${name.padEnd(34)}${Array.isArray(values) ? spread(values) : typeof values === "number" ? figure(values) : values}`,
    );
}

/** `values` are one for each round. */
export function judge(what, values, { least = -Infinity, most = Infinity }) {
  const holds = median(values) >= least && median(values) <= most;
  const target = most === Infinity ? `at least ${least}` : `at most ${most}`;
  console.log(
    `  ${holds ? "holds " : "MISSED"} ${what}: ${values.length > 1 ? spread(values) : figure(values[0])}, for ${target}`,
  );
}

export const ratios = (own, other) => own.map((value, round) => value / other[round]);
