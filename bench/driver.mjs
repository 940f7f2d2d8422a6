// A swap of two stand-in models on a stand-in card, when the driver takes a second to start, as it can without persistence mode.
import { mkdirSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Cards } from "../test/rig/cards.mjs";
import { installDriver } from "../test/rig/driver/driver.mjs";
import { installNvidiaSmi } from "../test/rig/nvidia-smi.mjs";
import { each, interleave, judge, median, ratios, show, timeMs } from "./measure.mjs";
import { here, program } from "./rig.mjs";

const SLOW_MS = 1000;
const SWAPS = 4;
/** Longer than a reading stays fresh, so that each swap needs its own. */
const REST_MS = 600;

const CONTENDERS = {
  "NVML, fast": { hasNvml: true, delayMs: 0 },
  "NVML, slow": { hasNvml: true, delayMs: SLOW_MS },
  "only nvidia-smi, fast": { hasNvml: false, delayMs: 0 },
  "only nvidia-smi, slow": { hasNvml: false, delayMs: SLOW_MS },
};

async function start(rig, name, { hasNvml, delayMs }) {
  const cards = new Cards(rig.path(name));
  cards.update({
    gpus: [{ uuid: "GPU-0", name: "RTX 4090", totalMib: 24_576 }],
    smiMs: delayMs,
    driver: { initMs: delayMs },
  });
  mkdirSync(rig.path(name, "bin"));
  rig.cleanUps.push(installNvidiaSmi(cards, rig.path(name, "bin")));
  const driver = hasNvml ? installDriver(cards) : { env: { HOTDESK_NVML: "/none" }, close() {} };
  rig.cleanUps.push(driver.close);
  const cmd = `"${process.execPath}" "${here("../test/rig/engine.mjs")}" --name \${MODEL_ID} --port \${PORT} --mib 20000`;
  const env = { ...driver.env, PATH: `${rig.path(name, "bin")}:${rig.env.PATH}`, RIG_FOLDER: cards.folder };
  const model = { cmd, vram: "20G" };
  const { url } = await rig.daemon({ models: { one: model, two: model } }, `${name}/home`, env);
  return async (name) => {
    const answer = await fetch(`${url}/v1/completions`, {
      method: "POST",
      body: JSON.stringify({ model: name }),
    });
    if (!answer.ok) throw new Error(await answer.text());
    await answer.text();
  };
}

async function swapMs(ask) {
  const times = [];
  await ask("one");
  while (times.length < SWAPS) {
    await sleep(REST_MS);
    times.push(await timeMs(() => ask(times.length % 2 ? "one" : "two")));
  }
  return median(times);
}

export default async function measure(rig) {
  program("cc");
  const contenders = {};
  for (const [nth, [name, machine]] of Object.entries(CONTENDERS).entries())
    contenders[name] = await start(rig, `${nth}`, machine);
  const times = await interleave(each(contenders, (ask) => () => swapMs(ask)));
  show("A swap, in ms", times);
  judge("a slow driver against a fast one", ratios(times["NVML, slow"], times["NVML, fast"]), { most: 1.5 });
}
