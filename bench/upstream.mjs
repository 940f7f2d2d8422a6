// One upstream behind every contender: hotdesk starts it as its model, and the others are pointed at the same port.
import { writeFileSync } from "node:fs";
import { here, program } from "./rig.mjs";

const ANSWER = JSON.stringify({
  id: "chatcmpl-1",
  object: "chat.completion",
  created: 1,
  model: "chat",
  choices: [{ index: 0, finish_reason: "stop", message: { role: "assistant", content: "Hello there." } }],
  usage: { prompt_tokens: 250, completion_tokens: 3, total_tokens: 253 },
});

export const PATH = "/v1/chat/completions";

/** A chat request of about this size. Its text has line breaks and quotes, as code has, and it names its model last. */
export function chatRequest(bytes, more = {}) {
  const line =
    'The function returns "ok" once every value in the table has been checked, and naïve callers retry.\n';
  const content = line.repeat(Math.floor(bytes / (line.length + 4)));
  return Buffer.from(JSON.stringify({ messages: [{ role: "user", content }], model: "chat", ...more }));
}

export function nginxCommand(rig, port, location, more = "") {
  const file = rig.path(`nginx-${port}.conf`);
  const folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(
    (use) => `${use}_temp_path ${rig.folder};`,
  );
  writeFileSync(
    file,
    `daemon off; master_process off; pid ${file}.pid; error_log stderr; events { worker_connections 4096; }
     http { access_log off; keepalive_requests 100000000; ${folders.join(" ")} ${more}
       server { listen 127.0.0.1:${port}; location / { ${location} } } }`,
  );
  return [program("nginx"), "-e", "stderr", "-c", file];
}

export const instantUpstream = (rig, port) =>
  nginxCommand(rig, port, `default_type application/json; return 200 '${ANSWER}';`);

export const nodeUpstream = (_, port) => [process.execPath, here("peers/engine.mjs"), `${port}`];

export async function modelOn(rig, commandFor) {
  const port = await rig.port();
  return { cmd: commandFor(rig, port), proxy: `http://127.0.0.1:${port}`, gpus: 0, memory: "200M" };
}

export async function startContenders(rig, commandFor) {
  const chat = await modelOn(rig, commandFor);
  const hotdesk = await rig.daemon({ models: { chat } });
  await hotdesk.api("/models/chat/load", {});
  const bare = await rig.server((port) => [process.execPath, here("peers/bare.mjs"), `${port}`, chat.proxy]);
  return { direct: { url: chat.proxy }, bare, hotdesk };
}

/** Resolves to requests a second, and latencies in microseconds. */
export async function wrk(rig, url, connections, seconds) {
  const script = rig.path("chat.lua");
  writeFileSync(
    script,
    `wrk.method = "POST"
     wrk.headers["Content-Type"] = "application/json"
     wrk.body = [==[${chatRequest(1024)}]==]
     function done(summary, latency)
       local errors = summary.errors
       print(string.format('{"count":%d,"rate":%f,"p50":%d,"p99":%d,"errors":%d}', summary.requests,
         summary.requests / summary.duration * 1e6, latency:percentile(50), latency:percentile(99),
         errors.status + errors.read + errors.write + errors.timeout))
     end`,
  );
  const output = await rig.run([
    program("wrk"),
    "-t1",
    `-c${connections}`,
    `-d${seconds}s`,
    "-s",
    script,
    url + PATH,
  ]);
  const result = JSON.parse(output.trim().split("\n").at(-1));
  if (result.errors > 0) throw new Error(`${result.errors} requests to ${url} failed.`);
  return result;
}
