// A daemon with two models loaded: at rest, and at rest again after each of several spells of heavy use.
import { setTimeout as sleep } from "node:timers/promises";
import { judge, show } from "./measure.mjs";
import { cpuMs, here, residentMib } from "./rig.mjs";
import { instantUpstream, modelOn, wrk } from "./upstream.mjs";

const REST_S = 45;
const SPELLS = 4;
const [REQUESTS, JOBS] = [1_000_000, 10_000];

export default async function measure(rig) {
  const models = { chat: await modelOn(rig, instantUpstream), other: await modelOn(rig, instantUpstream) };
  const hotdesk = await rig.daemon({ budget: { cpus: 8, memory: "off" }, models });
  for (const name of Object.keys(models)) await hotdesk.api(`/models/${name}/load`, {});
  const bare = await rig.server((port) => [process.execPath, here("peers/bare.mjs"), `${port}`]);
  await Promise.all([bare, hotdesk].map(({ url }) => fetch(`${url}/health`)));

  await sleep(REST_S * 1000);
  const beforeMs = cpuMs(hotdesk.pid);
  await sleep(REST_S * 1000);
  const percent = (cpuMs(hotdesk.pid) - beforeMs) / (REST_S * 10);
  const [own, least] = [hotdesk, bare].map(({ pid }) => residentMib(pid));
  show("Resident memory at rest, in MiB", { "a bare Node HTTP server": least, hotdesk: own });
  judge("hotdesk against bare", [own / least], { most: 2 });
  judge("percent of a core", [percent], { most: 0.5 });
  if (process.env.AT_REST_ONLY) return;

  // The first spell fills the caches and compiles the code. The others are the million and the ten thousand.
  const resting = [];
  for (let spell = 0; spell <= SPELLS; spell++) {
    for (let sent = 0; sent < REQUESTS / SPELLS; ) sent += (await wrk(rig, hotdesk.url, 32, 3)).count;
    const { ids } = await hotdesk.api("/workloads", {
      kind: "job",
      command: ["/bin/true"],
      array: `1-${JOBS / SPELLS}`,
    });
    await hotdesk.api(`/workloads/${ids.at(-1)}/wait`);
    await sleep(REST_S * 1000);
    resting.push(residentMib(hotdesk.pid));
  }
  show("The same, after each 250,000 requests and 2,500 jobs", {
    hotdesk: resting.map(Math.round).join(", "),
  });
  judge("the last against the first", [resting.at(-1) / resting[0]], { most: 1.05 });
}
