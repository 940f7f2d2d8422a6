// `npm run bench [NAME…]`. docs/speed.md has the methods, and what each needs.
import { cpus } from "node:os";
import { Missing, Rig } from "./rig.mjs";

const ALL = [
  "gateway",
  "streams",
  "bodies",
  "loading",
  "driver",
  "jobs",
  "arrays",
  "bulk",
  "scheduling",
  "status",
  "idle",
  "fleet",
  "week",
];
const names = process.argv.length > 2 ? process.argv.slice(2) : ALL;
const unknown = names.find((name) => !ALL.includes(name));
if (unknown) {
  console.error(`There is no benchmark "${unknown}". Choose from ${ALL.join(", ")}.`);
  process.exit(2);
}

console.log(
  `${cpus().length} × ${cpus()[0].model}, Node ${process.version}. Median (lowest to highest round).`,
);
for (const name of names) {
  const rig = new Rig();
  const interrupt = () => rig.close().then(() => process.exit(130));
  process.once("SIGINT", interrupt);
  try {
    await (await import(`./${name}.mjs`)).default(rig);
  } catch (error) {
    if (!(error instanceof Missing)) throw error;
    console.error(`\n${name} was not measured: ${error.message}.`);
    process.exitCode = 1;
  } finally {
    process.off("SIGINT", interrupt);
    await rig.close();
  }
}
