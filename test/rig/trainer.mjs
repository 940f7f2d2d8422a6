// Stands in for a training job with data-loader workers. On SIGTERM it needs them, and its output, to save a checkpoint,
// which it does once the gate `disk-ID` has opened.
import { fork } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { Cards } from "./cards.mjs";

const cards = new Cards();

if (process.send) {
  process.on("message", () => process.send("batch"));
  process.on("SIGTERM", () => process.exit(1));
  process.send("ready");
  setInterval(() => {}, 1000);
} else {
  const workers = [1, 2].map(() => fork(fileURLToPath(import.meta.url)));
  for (const worker of workers) {
    cards.record({ event: "worker", name: "trainer", pid: worker.pid });
    worker.on("exit", () => process.exit(9));
  }
  await Promise.all(workers.map((worker) => once(worker, "message")));
  process.on("SIGUSR2", () => console.log("warned"));
  process.on("SIGTERM", async () => {
    console.log("saving");
    await cards.untilOpen(`disk-${process.env.HOTDESK_ID}`);
    await Promise.all(workers.map((worker) => worker.send("next") && once(worker, "message")));
    process.stdout.write("saved\n", () => process.exit(0));
  });
  cards.record({ event: "start", name: `trainer-${process.env.HOTDESK_ID}` });
}
