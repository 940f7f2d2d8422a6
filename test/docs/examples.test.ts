import { execFile } from "node:child_process";
import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { promisify } from "node:util";
import { Ajv } from "ajv";
import { expect, test, vi } from "vitest";
import { parse } from "yaml";
import { EXAMPLES } from "../../src/cli/commands/options.js";
import { makeProgram } from "../../src/cli/program.js";
import { splitCommand } from "../../src/config/command.js";
import { loadConfig } from "../../src/config/config.js";
import { CLI, Desk, model, startDesk, uuidOf } from "../rig/desk.js";
import { SECRET } from "../rig/fleet.js";
import { writeSparseGguf } from "../rig/gguf.mjs";
import { needProgram } from "../rig/needs.js";
import { leavesOf } from "./cli-reference.js";
import { blocksOf, PAGES, pagesWith, ROOT, read } from "./manual.js";

/** They take root, a network, a runtime, CUDA or a fleet, or do not return. The tests of those parts run their like. */
const ONLY_PARSED =
  /\b(npm|npx|sudo|systemctl|loginctl|docker|openssl|valkey-server|serve|jupyter|kernel|box-1)\b|--image|hotdesk (park|unpark|pull|remove|engine|doctor --gpu)|^(ollama|pip|ssh) |~\/\.venv/;
/** A here-document that is written as root, with its body. */
const ROOTS_FILE = /^sudo .*<<'END'\n(.*\n)*?END$/gm;
/** guide-home.test.ts follows this page from an empty home folder. */
const HOME_GUIDE = "docs/guide-home.md";

const linesOf = (page) =>
  blocksOf(page, "sh").flatMap((block) =>
    block.replaceAll(ROOTS_FILE, "").replaceAll("\\\n", "").split("\n"),
  );
const linesToRun = (page) => linesOf(page).filter((line) => line !== "" && !ONLY_PARSED.test(line));

/** Runs a program in a reader's project folder, whose own scripts are stand-ins. */
async function startReader() {
  const models = { chat: model(4) };
  const desk = await startDesk({ cards: [24, 24], budget: { cpus: 8, memory: "64G" }, models });
  const cwd = join(desk.folder, "project");
  const save = (file, text) => writeFileSync(join(cwd, file), text, { mode: 0o755 });
  for (const folder of ["project/node_modules", ".local/state"])
    mkdirSync(join(desk.folder, folder), { recursive: true });
  symlinkSync(desk.home, join(desk.folder, ".local/state/hotdesk"));
  desk.install("hotdesk", `exec "${process.execPath}" "${CLI}" "$@"`);
  for (const program of ["python", "my-server"]) desk.install(program, 'echo "$* on $CUDA_VISIBLE_DEVICES"');
  for (const script of ["sweep.sh", "tell-me.sh", "game"]) save(script, "#!/bin/sh\n");
  save("config.yaml", "globalTTL: 60\n");
  const env = { ...desk.env, PATH: [desk.env.PATH, "/usr/bin", "/bin"].join(delimiter) };
  const run = (program, args, more = {}) => {
    const running = promisify(execFile)(program, args, { cwd, env: { ...env, ...more } });
    running.child.stdin.end();
    return running.catch(({ stdout, stderr }) => expect.fail(`${stdout}${stderr}`));
  };
  const places = {
    "http://127.0.0.1:3375": desk.url,
    "https://example.org": desk.url,
    "http://127.0.0.1:3376": desk.control,
    "/data/run": cwd,
  };
  // In one pass, as the gateway's own port may begin with 3376.
  const here = (text) =>
    text.replaceAll(new RegExp(Object.keys(places).join("|"), "g"), (one) => places[one]);
  return { desk, cwd, save, run, here };
}

test.for(PAGES.filter((page) => page !== HOME_GUIDE && linesToRun(page).length > 0))(
  "the commands of %s run",
  async (page, context) => {
    const curl = needProgram(context, "curl");
    const { desk, run, here } = await startReader();
    desk.install("curl", `exec ${curl} --fail-with-body "$@"`);
    const { stderr } = await run("bash", ["-euxo", "pipefail", "-c", here(linesToRun(page).join("\n"))]);
    expect(stderr).toMatch(/^\++ (hotdesk|curl) /m);
  },
);

test("every command in the manual and in the help is one that the CLI takes", async () => {
  const inHelp = leavesOf(makeProgram()).flatMap((command) =>
    EXAMPLES.get(command).map((line) => `hotdesk ${line}`),
  );
  const commands = [...inHelp, ...PAGES.flatMap(linesOf)].flatMap((line) =>
    [...line.replace(/ #.*/, "").matchAll(/(?<=^|\(|; |sudo )hotdesk (?!--version)(?=([^|>;)]*))/g)].map(
      ([, rest]) => rest.replace(/"?\$\(.*/, "1"),
    ),
  );
  expect(commands.length).toBeGreaterThan(100);
  for (const command of commands) {
    const [program, action] = [makeProgram(), vi.fn()];
    for (const leaf of leavesOf(program)) leaf.action(action);
    await program.parseAsync(splitCommand(command), { from: "user" }).catch(() => undefined);
    expect(action, command).toHaveBeenCalledOnce();
  }
});

const fitsSchema = new Ajv({ strict: false }).compile(JSON.parse(read("docs/hotdesk.schema.json")));

test.for(pagesWith("yaml"))("the configs of %s are read with no warning, and an editor agrees", (page) => {
  const desk = new Desk({ cards: [] });
  for (const name of ["API_KEY", "VALKEY_PASSWORD", "FLEET_SECRET"]) vi.stubEnv(name, SECRET);
  for (const name of ["HOME", "HOTDESK_HOME"]) vi.stubEnv(name, desk.env[name]);
  writeSparseGguf(join(desk.folder, "models/chat.gguf"), 1);
  for (const text of blocksOf(page, "yaml")) {
    desk.writeConfig(text);
    expect(loadConfig({ file: desk.configFile }).warnings).toEqual([]);
    expect(fitsSchema(parse(text)) || fitsSchema.errors).toBe(true);
  }
});

test.for(["modles: {}", "models: {a: {vrma: 2G}}", "sharing: {turn: [1]}", "notify: [{ulr: x}]"])(
  "an editor flags %s",
  (text) => expect(fitsSchema(parse(text))).toBe(false),
);

const leasesOf = async (desk) =>
  (await desk.api("/history?kind=reservation")).workloads.map(({ gpus, reason }) => ({ gpus, reason }));

test("the TypeScript example compiles, holds its lease and gives it back", async () => {
  const { desk, cwd, save, run } = await startReader();
  symlinkSync(ROOT, join(cwd, "node_modules/hotdesk"));
  symlinkSync(join(ROOT, "node_modules/@types"), join(cwd, "node_modules/@types"));
  save("example.mts", blocksOf("docs/programs.md", "ts").join("\n"));
  const flags = "--strict --noUncheckedIndexedAccess --target es2022 --module nodenext".split(" ");
  const tsc = join(ROOT, "node_modules/.bin/tsc");
  await run(process.execPath, [tsc, ...flags, "--types", "node", "example.mts"]);
  save("bare.mts", 'export * from "hotdesk";');
  await run(process.execPath, [tsc, ...flags, "bare.mts"]);
  expect((await run(process.execPath, ["example.mjs"])).stdout).toBe("train.py on 0\ncompleted\n");
  expect(await leasesOf(desk)).toEqual([{ gpus: [uuidOf(0)], reason: "cancelled" }]);
});

test("the Python example holds its lease and gives it back", async (context) => {
  const python = needProgram(context, "python3");
  const { desk, save, run, here } = await startReader();
  // A version manager's python3 puts its own python ahead of the stand-in.
  save("train.py", 'import os; print("train.py on", os.environ["CUDA_VISIBLE_DEVICES"])');
  save("example.py", here(blocksOf("docs/programs.md", "python").join("\n")));
  const { token } = await desk.api("/tokens", { scope: "submit" });
  expect((await run(python, ["example.py"], { HOTDESK_TOKEN: token })).stdout).toBe("train.py on 0\n");
  expect(await leasesOf(desk)).toEqual([{ gpus: [uuidOf(0)], reason: "cancelled" }]);
});
