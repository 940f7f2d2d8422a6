// Stands in for a training job: takes memory from the imaginary cards, and exits when its gate opens
// or `--for` milliseconds have passed.
import { parseArgs } from "node:util";
import { Cards } from "./cards.mjs";

const [text, flag] = [{ type: "string" }, { type: "boolean" }];
const { values: options } = parseArgs({
  options: {
    name: text,
    mib: text,
    exit: text,
    for: text,
    spin: flag,
    "ignore-sigterm": flag,
    "count-sigint": flag,
  },
});
const cards = new Cards();
const name = options.name + (process.env.HOTDESK_ARRAY_INDEX ?? "");

if (options["ignore-sigterm"]) process.on("SIGTERM", () => {});
if (options["count-sigint"]) process.on("SIGINT", () => cards.record({ event: "sigint", name }));
if (Number(options.mib) > 0)
  for (const device of cards.visible()) cards.allocate(device, Number(options.mib), { name });
cards.record({ event: "start", name, env: process.env });
console.log(`${name}: working`);
while (options.spin && !cards.isOpen(name));
const untilMs = Date.now() + Number(options.for ?? Infinity);
await cards.untilOpen(name, () => Date.now() < untilMs);
console.log(`${name}: done`);
process.exit(Number(options.exit ?? 0));
