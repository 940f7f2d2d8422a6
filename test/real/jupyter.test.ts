// Sessions with the real Jupyter Server and a real Python kernel.

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { realpathSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import WebSocket from "ws";
import { isAlive } from "../rig/cards.mjs";
import { job, startDesk, until } from "../rig/desk.js";
import { needProgram } from "../rig/needs.js";

/** Runs `editor`, a Python script that drives the kernel `name` as an editor would. */
function startEditor(desk, python, editor, name) {
  const child = spawn(python, ["-c", editor, name], {
    env: desk.env,
    cwd: desk.folder,
    stdio: ["pipe", "pipe", "ignore"],
  });
  desk.cleanUps.push(() => child.kill("SIGKILL"));
  return child;
}

async function notebook(desk, name) {
  const flags = ["--detach", "--engine", "jupyter", "--name", name, "--vram", "4G"];
  const { stdout, stderr } = await desk.cli("session", ...flags);
  const id = stdout.trim();
  const link = new URL(stderr.match(/Jupyter is at (\S+)/)[1]);
  const api = (path, init) =>
    fetch(`${link.origin}/api${path}${link.search}`, init).then((response) => response.json());
  const kernel = await api("/kernels", { method: "POST", body: "{}" });
  const openTab = async () => {
    const socket = new WebSocket(`${link.origin}/api/kernels/${kernel.id}/channels${link.search}`).on(
      "error",
      () => {},
    );
    const send = (msg_type, content = {}) => {
      const header = { msg_id: randomUUID(), msg_type, session: "test", username: "", version: "5.3" };
      socket.send(JSON.stringify({ header, parent_header: {}, metadata: {}, content, channel: "shell" }));
      return header.msg_id;
    };
    await once(socket, "open");
    const printed = (code) =>
      new Promise((resolve) => {
        const cell = send("execute_request", { code, silent: false });
        socket.on("message", (data) => {
          const { msg_type, parent_header, content } = JSON.parse(data);
          // A kernel that has just started also prints notices of its own.
          if (msg_type === "stream" && parent_header.msg_id === cell) resolve(content.text.trim());
        });
      });
    return { socket, send, printed };
  };
  return { id, api, openTab, link, kernel };
}

test("a cell that runs with the browser closed is not idle; a tab that is left open is", {
  timeout: 120_000,
}, async (context) => {
  const program = needProgram(context, "jupyter-server");
  // The short limit applies only once a job wants the card, so no clock runs against Jupyter's start.
  const sessions = { idleWhenWanted: "3s", warn: "1s" };
  const desk = await startDesk({ budget: { memory: "32G", cpus: 32 }, sessions });
  desk.env.PATH += `:${dirname(realpathSync(program))}`;

  const working = await notebook(desk, "working");
  const closed = await working.openTab();
  const gate = `${desk.folder}/gates/cell`;
  const cell = `import os, time\nprint(os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"], flush=True)\nwhile not os.path.exists("${gate}"): time.sleep(0.2)`;
  const [kernelPid, card] = (await closed.printed(cell)).split(" ");
  closed.socket.close();

  const forgotten = await notebook(desk, "forgotten");
  const tab = await forgotten.openTab();
  await tab.printed("print(1)");
  const polling = setInterval(() => {
    if (tab.socket.readyState === WebSocket.OPEN) tab.send("kernel_info_request");
    forgotten.api("/kernels").catch(() => {});
  }, 300);
  desk.cleanUps.push(() => clearInterval(polling));
  await desk.submit(job("train"), { name: "train", gpus: 1 });
  const { reason } = await desk.ended(forgotten.id);
  expect([reason, card]).toEqual(["session_idle_timeout", "0"]);
  expect(await desk.states()).toEqual({ working: "running", train: "queued" });
  expect(desk.output).toContain("warning: forgotten (2) lapses in");

  desk.cards.open("cell");
  expect((await desk.ended(working.id)).reason).toBe("session_idle_timeout");
  await until(() => !isAlive(Number(kernelPid)));
});

async function serveJupyter(context, config) {
  const program = needProgram(context, "jupyter-server");
  const desk = await startDesk({ budget: { memory: "32G", cpus: 32 }, ...config });
  desk.env.PATH += `:${dirname(realpathSync(program))}`;
  return desk;
}

/** All that a socket has received, as text. */
function transcriptOf(socket) {
  const transcript = { text: "" };
  socket.on("message", (data) => (transcript.text += data));
  return transcript;
}

test("saving a file and typing in a terminal are activity, and a warning reaches the notebook and is none", async (context) => {
  const desk = await serveJupyter(context, { sessions: { idleWhenWanted: "4s", warn: "1h" } });
  writeFileSync(join(desk.folder, "startup.py"), "greeting = 'mine'");
  desk.env.PYTHONSTARTUP = join(desk.folder, "startup.py");
  const { id, api, openTab, link, kernel } = await notebook(desk, "notebook");
  const tab = await openTab();
  expect(await tab.printed("print(greeting)")).toBe("mine");
  const activeAt = async () => (await desk.api(`/workloads/${id}`)).last_active_at;
  const expectActivity = async (deed) => {
    const now = new Date(Date.now() + 1000).toISOString();
    await until(async () => {
      await deed();
      return (await activeAt()) > now;
    });
  };
  const content = { cells: [], metadata: {}, nbformat: 4, nbformat_minor: 5 };
  const save = () =>
    api("/contents/work.ipynb", { method: "PUT", body: JSON.stringify({ type: "notebook", content }) });
  await expectActivity(save);

  const { name } = await api("/terminals", { method: "POST", body: "{}" });
  const terminal = new WebSocket(`${link.origin}/terminals/websocket/${name}${link.search}`).on(
    "error",
    () => {},
  );
  const [screen, output] = [transcriptOf(terminal), transcriptOf(tab.socket)];
  await once(terminal, "open");
  const type = (keys) => terminal.send(JSON.stringify(["stdin", keys]));
  type("while sleep 0.2; do echo tick; done &\n");
  // The kernel stamps a terminal once in 8 s, so that which its opening gave has run out by then.
  const opened = Date.now();
  await until(async () => {
    type(":\n");
    return Date.parse(await activeAt()) > opened + 10_000;
  });

  await api("/sessions", {
    method: "POST",
    body: JSON.stringify({ path: "work.ipynb", type: "notebook", name: "", kernel: { id: kernel.id } }),
  });
  await desk.edit({ budget: { memory: "32G", cpus: 32 }, sessions: { idleWhenWanted: "12s", warn: "6s" } });
  await desk.submit(job("train"), { name: "train", gpus: 1 });
  await until(() => output.text.includes("hotdesk: notebook (1) lapses in"));
  await until(() => screen.text.includes("hotdesk: notebook (1) lapses in"));
  // As its tab does once the warning has changed it.
  await save();
  expect((await desk.ended(id)).reason).toBe("session_idle_timeout");
  expect(desk.output.match(/warning: notebook \(1\) lapses/g)).toHaveLength(1);
});

test("an editor's kernel keeps its room when it is killed and started again, and is warned in its output", async (context) => {
  const python = join(dirname(realpathSync(needProgram(context, "jupyter-server"))), "python");
  const desk = await startDesk({ budget: { cpus: 8 }, sessions: { warn: "1h" } });
  await desk.submit(job("spare"), { name: "spare", gpus: 1, preemptible: true });
  await desk.untilStates({ spare: "running" });
  const { name } = await desk.json("kernel", "install", "--gpus", "1", "--python", python);
  const editor = `import sys
from jupyter_client.manager import start_new_kernel
manager, client = start_new_kernel(kernel_name=sys.argv[1])
manager.restart_kernel(now=True)
sys.stdin.readline()
# Unread replies of the killed kernel would make the first client take the new one for ready.
client.stop_channels()
client = manager.client()
client.start_channels()
client.wait_for_ready()
cell = client.execute("1")
while True:
    message = client.get_iopub_msg()
    if message["msg_type"] == "stream" and message["parent_header"].get("msg_id") == cell:
        print(message["content"]["text"], flush=True)`;
  const child = startEditor(desk, python, editor, name);
  let said = "";
  child.stdout.on("data", (chunk) => (said += chunk));
  await until(async () => (await desk.api("/workloads/3")).state === "running");
  expect(await desk.api("/workloads/1")).toMatchObject({ state: "queued", attempt: 1 });
  child.stdin.write("go\n");
  await until(() => said.includes("hotdesk: hotdesk-1-gpu (3) lapses in"));
});

test("an editor's kernel runs under a session, which its cells keep, and which ends with it", async (context) => {
  const python = join(dirname(realpathSync(needProgram(context, "jupyter-server"))), "python");
  const desk = await startDesk();
  expect((await desk.json("kernel", "install", "--python", "sh")).error.message).toContain(
    "has no ipykernel",
  );
  const { name } = await desk.json("kernel", "install", "--vram", "8G", "--idle", "20s", "--python", python);
  // What an editor does, with Jupyter's own client. Each line that it is sent is a cell.
  const editor = `import os, sys
from jupyter_client.manager import start_new_kernel
manager, client = start_new_kernel(kernel_name=sys.argv[1])
for line in sys.stdin:
    if line == "kill\\n": os.kill(manager.provisioner.pid, 9)
    elif line == "restart\\n": manager.restart_kernel()
    else: client.execute_interactive(line)
    sys.stdout.flush()`;
  const child = startEditor(desk, python, editor, name);
  child.stdin.write("import os; print(os.environ['CUDA_VISIBLE_DEVICES'], os.environ['HOTDESK_VRAM_MIB'])\n");
  expect(`${await once(child.stdout, "data")}`).toMatch(/^0 8192/);
  const first = await desk.api("/workloads/1");
  expect(first).toMatchObject({ kind: "session", name: "hotdesk-8g", state: "running" });
  await until(() => desk.output.includes("extended hotdesk-8g (1)"));
  child.stdin.write("restart\n");
  expect((await desk.ended("1")).reason).toBe("completed");
  await until(async () => (await desk.api("/workloads/2")).state === "running");
  child.stdin.write("kill\n");
  expect((await desk.ended("2")).reason).toBe("failed");
});
