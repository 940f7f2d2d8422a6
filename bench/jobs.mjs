// Jobs that do nothing, submitted one by one, until the last has ended. Each tool runs as many at once as there are cores.
import { mkdirSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { interleave, judge, ratios, show, timeMs } from "./measure.mjs";
import { CLI, program, until } from "./rig.mjs";

const SLOTS = Number(process.env.SLOTS ?? availableParallelism());
const rateOf = (count, work) => async () => (1000 * count) / (await timeMs(() => work(count)));
const repeat = (count, command) => `for _ in $(seq ${count}); do ${command} >/dev/null; done`;

export default async function measure(rig) {
  const shell = (script, env) => rig.run(["/bin/sh", "-ec", script], env);
  const { api, home } = await rig.daemon({ budget: { cpus: SLOTS, memory: "off" } });
  const job = { kind: "job", command: ["/bin/true"], cwd: rig.folder };
  const finish = async (ids) => {
    for (const id of ids.slice(-SLOTS))
      if ((await api(`/workloads/${id}/wait`)).reason !== "completed") throw new Error(`Job ${id} failed.`);
  };

  const [tsp, spooler] = [
    program("tsp"),
    { TS_SOCKET: rig.path("tsp.sock"), TS_SLOTS: `${SLOTS}`, TMPDIR: rig.path("tsp") },
  ];
  mkdirSync(spooler.TMPDIR);
  // Its server would keep our pipes open.
  await shell(`${tsp} >/dev/null 2>&1`, spooler);
  rig.cleanUps.push(() => shell(`${tsp} -K`, spooler));

  const pueue = { PUEUE_CONFIG_PATH: rig.path("pueue.yml") };
  mkdirSync(rig.path("pueue"));
  const shared = {
    pueue_directory: rig.path("pueue"),
    runtime_directory: rig.path("pueue"),
    use_unix_socket: true,
  };
  writeFileSync(pueue.PUEUE_CONFIG_PATH, JSON.stringify({ shared }));
  rig.start([program("pueued")], pueue);
  await until(() =>
    shell(`pueue parallel ${SLOTS}`, pueue).then(
      () => true,
      () => false,
    ),
  );

  const rates = await interleave({
    "task-spooler": rateOf(500, (count) =>
      shell(`${repeat(count, `${tsp} /bin/true 2>&1`)}; ${tsp} -w; ${tsp} -C`, spooler),
    ),
    "hotdesk, by its API": rateOf(500, async (count) => {
      const ids = [];
      while (ids.length < count) ids.push(...(await api("/workloads", job)).ids);
      await finish(ids);
    }),
    "hotdesk, as one array": rateOf(500, async (count) =>
      finish((await api("/workloads", { ...job, array: `1-${count}` })).ids),
    ),
    "hotdesk, a `submit` for each": rateOf(10, (count) =>
      shell(repeat(count, `'${process.execPath}' '${CLI}' submit /bin/true`), { HOTDESK_HOME: home }),
    ),
    pueue: rateOf(10, (count) =>
      shell(`${repeat(count, "pueue add /bin/true")}; pueue wait; pueue clean`, pueue),
    ),
  });
  show("Jobs a second", rates);
  for (const way of ["hotdesk, by its API", "hotdesk, as one array"])
    judge(`${way}, against task-spooler`, ratios(rates[way], rates["task-spooler"]), { least: 0.5 });
}
