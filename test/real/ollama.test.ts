// The real Ollama, with a tiny model of random weights in a store of its own.
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import OpenAI from "openai";
import { expect, test } from "vitest";
import { PortPicker } from "../../src/system/port-picker.js";
import { isListening } from "../../src/system/ports.js";
import { environmentValue, listProcesses } from "../../src/system/proc.js";
import { Desk, makeTinyGguf, until } from "../rig/desk.js";
import { needProgram } from "../rig/needs.js";

async function importModel(desk, program) {
  makeTinyGguf(join(desk.folder, "tiny.gguf"));
  writeFileSync(join(desk.folder, "Modelfile"), "FROM ./tiny.gguf\n");
  const host = `127.0.0.1:${await new PortPicker().pick()}`;
  const options = { cwd: desk.folder, env: { ...desk.env, OLLAMA_HOST: host } };
  const server = spawn(program, ["serve"], { ...options, stdio: "ignore" });
  try {
    await until(() => isListening(new URL(`http://${host}`)));
    await promisify(execFile)(program, ["create", "tiny"], options);
  } finally {
    server.kill();
    await once(server, "exit");
  }
}

test("a model of Ollama's is found, sized, loaded before it is ready, served, and ended with its runner", async (context) => {
  const program = needProgram(context, "ollama");
  const desk = new Desk({ cards: [] });
  desk.env.OLLAMA_NO_CLOUD = "1";
  symlinkSync(program, join(desk.env.PATH, "ollama"));
  await importModel(desk, program);
  expect((await desk.json("check")).models.tiny).toMatchObject({
    argv: ["ollama", "serve"],
    size_source: "estimated",
  });

  desk.writeConfig({
    models: {
      chat: { engine: "ollama", model: "tiny", context: 512 },
      absent: { engine: "ollama", model: "absent", memory: "1G" },
    },
  });
  await desk.serve();
  const { id } = await desk.load("chat");
  expect((await (await fetch(`${desk.url}/upstream/chat/api/ps`)).json()).models).toMatchObject([
    { name: "tiny:latest", context_length: 512 },
  ]);
  const openai = new OpenAI({ baseURL: `${desk.url}/v1`, apiKey: "unused", maxRetries: 0 });
  const answer = await openai.chat.completions.create({
    model: "chat",
    messages: [{ role: "user", content: "Hi" }],
    max_tokens: 4,
  });
  expect(answer.usage.completion_tokens).toBe(4);

  const isIts = ({ pid }) =>
    environmentValue(pid, "RIG_FOLDER") === desk.folder && environmentValue(pid, "HOTDESK_ID") === id;
  expect(
    listProcesses()
      .filter(isIts)
      .filter(({ name }) => name !== "sh").length,
  ).toBeGreaterThanOrEqual(2);
  await desk.cli("stop", "chat");
  expect(listProcesses().filter(isIts)).toEqual([]);
  expect((await desk.chat("absent")).error).toMatchObject({
    code: "launch_failed",
    message: expect.stringMatching(/did not load.*not found/),
  });
});
