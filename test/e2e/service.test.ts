// What `hotdesk service` carries over from the terminal. `doctor.test.ts` has systemd check the unit.
import { execFileSync } from "node:child_process";
import { statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Desk } from "../rig/desk.js";

test("a unit has the terminal's settings, and its secrets go into a private file", async () => {
  const desk = new Desk({ cards: [] });
  const open = {
    OLLAMA_MODELS: "/data/ollama",
    HF_HUB_CACHE: "/data/hub",
    XDG_CACHE_HOME: "/home/me@example.org/cache",
    LLAMA_CACHE: "/data/llama",
    LD_LIBRARY_PATH: "/opt/cuda/lib64",
    HSA_OVERRIDE_GFX_VERSION: "11.0.0",
    http_proxy: "http://proxy:3128",
  };
  const secret = { HF_TOKEN: `hush "a" \\b`, HOOK: "hush", HTTPS_PROXY: "me:hush@proxy:3128" };
  Object.assign(desk.env, open, secret, { CUDA_VISIBLE_DEVICES: "0", SSH_AUTH_SOCK: "/agent" });
  desk.writeConfig({ notify: [{ run: "cat", secret: "${env.HOOK}" }] });

  const { unit, commands } = await desk.json("service");
  expect(unit.split("\n")).toEqual(
    expect.arrayContaining([
      `WorkingDirectory=-${desk.folder}`,
      ...Object.entries(open).map(([name, value]) => `Environment=${name}=${value}`),
    ]),
  );
  expect(unit + commands).not.toMatch(/hush|CUDA_VISIBLE_DEVICES|SSH_AUTH_SOCK/);

  const saving = commands.filter((command) => command.includes("hotdesk/environment"));
  execFileSync("sh", ["-ec", saving.join("\n")], { env: { ...desk.env, PATH: process.env.PATH } });
  const file = ".config/hotdesk/environment";
  expect([statSync(join(desk.folder, file)).mode & 0o777, desk.read(file).trim().split("\n").sort()]).toEqual(
    [0o600, [String.raw`HF_TOKEN=hush\ \"a\"\ \\b`, "HOOK=hush", "HTTPS_PROXY=me:hush@proxy:3128"]],
  );
});

test("a variable that a UTF-16 config names is carried over too", async () => {
  const desk = new Desk({ cards: [] });
  desk.env.HOOK = "hush";
  const file = join(desk.folder, "wide.yaml");
  writeFileSync(file, '\ufeffnotify: [{run: cat, secret: "${env.HOOK}"}]\n', "utf16le");
  expect((await desk.json("service", "--config", file)).commands.join("\n")).toContain("HOOK");
});
