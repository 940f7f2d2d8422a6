// The whole of `hotdesk status`, from its start to its exit, with a model loaded and jobs running and waiting.
import { interleave, judge, median, ratios, show, timeMs } from "./measure.mjs";
import { CLI } from "./rig.mjs";
import { modelOn, nodeUpstream } from "./upstream.mjs";

const SAMPLES = 15;

export default async function measure(rig) {
  const { api, home } = await rig.daemon({
    budget: { cpus: 2 },
    models: { chat: await modelOn(rig, nodeUpstream) },
  });
  await api("/models/chat/load", {});
  await api("/workloads", { kind: "job", command: ["sleep", "600"], array: "1-5" });
  const timed =
    (...args) =>
    async () => {
      const times = [];
      while (times.length < SAMPLES)
        times.push(await timeMs(() => rig.run([process.execPath, ...args], { HOTDESK_HOME: home })));
      return median(times);
    };
  const times = await interleave({ "node -e 0": timed("-e", "0"), "hotdesk status": timed(CLI, "status") });
  show("A command, in ms", times);
  judge("hotdesk against Node", ratios(times["hotdesk status"], times["node -e 0"]), { most: 2 });
}
