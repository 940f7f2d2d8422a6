import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Desk, eventually, job, model, startDesk } from "../rig/desk.js";
import { needProgram } from "../rig/needs.js";

const offered = async (desk, line) =>
  (await desk.cli("__complete", "--", ...line.split(" "))).stdout.match(/^[^\t\n]+/gm) ?? [];

test("commands, flags, their choices and programs complete with no daemon", async () => {
  const desk = new Desk();
  const expected = {
    su: ["submit"],
    "token re": ["revoke"],
    "help doc": ["doctor"],
    _: [],
    "run --gpus 1 --vr": ["--vram"],
    "load chat --on-conflict re": ["replace"],
    "history --kind=j": ["--kind=job"],
    "completion z": ["zsh"],
    "run python --vr": [],
    "run -- --vr": [],
    "run --gpus 1 -- sl": ["sleep"],
    "submit to": ["touch"],
    "submit --name to": [],
    "run -- sleep sl": [],
    "run ./sl": [],
    "load ": [],
  };
  for (const [line, choices] of Object.entries(expected))
    expect(await offered(desk, line), line).toEqual(choices);
});

test("models and IDs complete as far as the command can use them", async () => {
  const desk = await startDesk({ models: { chat: model(1), coder: model(1) } });
  const over = await desk.submit(["sleep", "0"]);
  await desk.ended(over);
  const live = await desk.submit(job("long"));
  await desk.load("chat");
  expect(await offered(desk, "load ")).toEqual(["chat", "coder"]);
  expect(await offered(desk, "submit --needs co")).toEqual(["coder"]);
  expect((await offered(desk, "stop --now ")).sort()).toEqual([live, "chat"]);
  expect(await offered(desk, "rerun ")).toEqual([over]);
  expect((await offered(desk, "logs ")).sort()).toEqual([over, live, "chat", "coder"]);
});

const SHELLS = {
  bash: ["--norc", 'eval "$(hotdesk completion bash)"'],
  zsh: ["-f", 'eval "$(hotdesk completion zsh)"'],
  fish: ["--no-config", "hotdesk completion fish | source"],
};

test.for(Object.keys(SHELLS))("Tab in %s completes flags, odd names and files", async (shell, context) => {
  const [program, script] = [shell, "script"].map((name) => needProgram(context, name));
  const odd = "é $(touch hacked) x";
  const desk = await startDesk({ models: { "llama3:8b": model(1), [odd]: model(1) } });
  writeFileSync(join(desk.folder, "lab.yaml"), "");
  const [flag, setUp] = SHELLS[shell];
  const terminal = desk.terminal(script, `PATH=$PATH:/usr/bin:/bin LC_ALL=C.UTF-8 exec ${program} ${flag}`);
  // From here on the name runs a function that only notes its arguments. The script calls the real one.
  const note =
    shell === "fish"
      ? "function hotdesk; string join , -- $argv >>typed; end"
      : 'hotdesk() { (IFS=,; echo "$*" >>typed); }';
  terminal.type(`${setUp}; ${note}; echo >typed\n`);
  await eventually(() => expect(desk.read("typed")).toBe("\n"));
  const cases = {
    'subm\t--name "my job" --vr\t': "submit,--name,my job,--vram",
    "load llama3:\t--on-conflict=re\t": "load,llama3:8b,--on-conflict=replace",
    "load é\t": `load,${odd}`,
    "check --config la\t": "check,--config,lab.yaml",
  };
  for (const [keys, words] of Object.entries(cases)) {
    terminal.type(`hotdesk ${keys}\n`);
    await eventually(() => expect(desk.read("typed").trim().split("\n").at(-1), terminal.screen).toBe(words));
  }
  terminal.type("exit\n");
  await terminal.exited;
  expect(() => desk.read("hacked")).toThrow("ENOENT");
});
