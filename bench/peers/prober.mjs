// Sends one request after another to a model. It is a process of its own, so that the benchmark's work delays none.
// Each message from its parent is answered with the longest delay since the message before.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { Agent, request } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { chatRequest, PATH } from "../upstream.mjs";

const [url, daemonPid] = process.argv.slice(2);
const options = { method: "POST", agent: new Agent({ keepAlive: true }) };
const body = chatRequest(1024);

/** The time that the daemon's main thread has spent on a CPU. Other programs on the machine do not add to it. */
const daemonCpuMs = () => readFileSync(`/proc/${daemonPid}/schedstat`, "latin1").split(" ")[0] / 1e6;

let longest = { ms: 0, cpuMs: 0 };
let isAsked = false;
process.on("message", () => {
  isAsked = true;
});
for (;;) {
  const [startMs, startCpuMs] = [performance.now(), daemonCpuMs()];
  await sleep(1);
  const [response] = await once(request(url + PATH, options).end(body), "response");
  await once(response.resume(), "end");
  if (response.statusCode !== 200) throw new Error(`The model answered with ${response.statusCode}.`);
  longest.ms = Math.max(longest.ms, performance.now() - startMs);
  longest.cpuMs = Math.max(longest.cpuMs, daemonCpuMs() - startCpuMs);
  if (!isAsked) continue;
  process.send(longest);
  [longest, isAsked] = [{ ms: 0, cpuMs: 0 }, false];
}
