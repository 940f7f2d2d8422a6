// 1,000 streams at once, of 20 chunks a second each, beside one reader that has stopped reading an endless one.
import { setTimeout as sleep } from "node:timers/promises";
import { listen, openStream } from "./listener.mjs";
import { each, interleave, judge, percentile, pick, show } from "./measure.mjs";
import { residentMib } from "./rig.mjs";
import { nodeUpstream, startContenders } from "./upstream.mjs";

// The load, the engine and the proxy nearly fill two cores. Where chunks come late, see whether the bare pass-through's do too.
const [STREAMS, EVERY_MS, SECONDS] = [1000, 50, 8];
const OPENING_MS = 2000;

async function run({ url, pid }) {
  const stalled = openStream(url, "flood", () => {}).on("error", () => {});
  const [delays, count] = [[], (SECONDS * 1000) / EVERY_MS];
  const streams = Array.from({ length: STREAMS }, (_, nth) =>
    sleep((nth * OPENING_MS) / STREAMS).then(() => listen(url, { everyMs: EVERY_MS, count, delays })),
  );
  await sleep(SECONDS * 1000);
  const mib = pid && residentMib(pid);
  const received = (await Promise.all(streams)).reduce((all, one) => all + one);
  stalled.destroy();
  const late = delays.filter((ms) => ms > EVERY_MS).length;
  return {
    lost: STREAMS * count - received,
    late,
    p50: percentile(delays, 0.5),
    p99: percentile(delays, 0.99),
    mib,
  };
}

export default async function measure(rig) {
  const results = await interleave(each(await startContenders(rig, nodeUpstream), (one) => () => run(one)));
  for (const part of ["p50", "p99"])
    show(
      `A chunk's delay in ms, ${part}`,
      pick(results, (round) => round[part]),
    );
  show(
    "Chunks that came after the next was due, of 160,000",
    pick(results, ({ late }) => late),
  );
  const mib = results.hotdesk.map((round) => round.mib);
  show("hotdesk's memory in MiB, with all streams open", {
    "round by round": mib.map(Math.round).join(", "),
  });
  judge("chunks lost", [Math.max(...results.hotdesk.map(({ lost }) => lost))], { most: 0 });
  judge(
    "chunks held back",
    results.hotdesk.map(({ late }) => late),
    { most: 0 },
  );
  judge("memory in the last round against the first", [mib.at(-1) / mib[0]], { most: 1.1 });
}
