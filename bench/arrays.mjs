// What it costs to queue an array after another, beside a plain array of the same size.
import { interleave, judge, ratios, show, timeMs } from "./measure.mjs";
import { CLI } from "./rig.mjs";

const SIZE = 2000;

export default async function measure(rig) {
  const { api, home } = await rig.daemon();
  await api("/pause", {});
  const submit = (name, ...flags) =>
    rig.run(
      [process.execPath, CLI, "submit", "--name", name, "--array", `1-${SIZE}`, ...flags, "--", "/bin/true"],
      {
        HOTDESK_HOME: home,
      },
    );
  await submit("first");
  const times = await interleave({
    plain: () => timeMs(() => submit("plain")),
    "after another": () => timeMs(() => submit("second", "--after", "first")),
  });
  show(`Queueing an array of ${SIZE}, in ms`, times);
  judge("after another / plain", ratios(times["after another"], times.plain), { most: 2 });
}
