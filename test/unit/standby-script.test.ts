import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, realpathSync, rmSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, onTestFinished, test } from "vitest";
import { canBeScripted, launchScript, recordOf } from "../../src/drivers/process/standby-script.js";

function makeFolder() {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), "hotdesk-")));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return folder;
}

const SPECIAL = [
  "'",
  '"',
  "\\",
  "\n",
  "$(id)",
  "`id`",
  "${x}",
  "*",
  " ",
  ";",
  "}",
  "#",
  "!",
  "\x01",
  "\x7f",
  "\x81",
  "é",
  "😀",
];
const texts = fc.string({ unit: fc.oneof(fc.constantFrom(...SPECIAL), fc.string({ maxLength: 2 })) });

describe.for([["/bin/sh"], ["bash", "--posix"]])("under %s", ([shell, ...flags]) => {
  const feed = (script) =>
    spawnSync(shell, [...flags, "-s"], {
      input: `run() { start; }\n${script}`,
      env: { PATH: "/usr/bin:/bin" },
      encoding: "utf8",
    });
  const start = (command) => feed(launchScript("token", { env: {}, cwd: "/", ...command }, "/log")).stdout;
  const variablesOf = (command) =>
    Object.fromEntries(
      start({ ...command, argv: ["/usr/bin/env", "-0"] })
        .split("\0")
        .map((entry) => entry.split(/=(.*)/s, 2)),
    );

  test("arguments and variables reach the command as they are", () => {
    const [args, values] = [
      fc.sample(texts, { numRuns: 200, seed: 1 }),
      fc.sample(texts, { numRuns: 200, seed: 2 }),
    ];
    expect(start({ argv: ["/usr/bin/printf", "%s\\0", ...args] }).split("\0")).toEqual([...args, ""]);
    const env = Object.fromEntries(
      values.map((value, nth) => [`${["V", "odd.'$(id)"][nth % 2]}${nth}`, value]),
    );
    expect(variablesOf({ env })).toMatchObject(env);
  });

  test("every variable that the shell itself has is either passed on as it is, or keeps a command from being scripted", () => {
    const names = spawnSync("bash", ["-c", "compgen -v"], { env: {}, encoding: "utf8" }).stdout.split("\n");
    const scripted = [
      ...names,
      "OLDPWD",
      "CDPATH",
      "ENV",
      "PS1",
      "LC_ALL",
      "code",
      "token",
      "exit_file",
    ].filter((name) => /^(?!PWD$|_$|SHLVL$)\w+$/.test(name) && canBeScripted({ env: { [name]: "" } }));
    const env = Object.fromEntries(scripted.map((name) => [name, "its own"]));
    expect(scripted.length).toBeGreaterThan(15);
    expect(variablesOf({ env })).toMatchObject(env);
  });

  test("PWD is the submitter's name for the folder, but only if it names that folder", () => {
    const folder = makeFolder();
    const [cwd, link] = [join(folder, "it's $here"), join(folder, "link")];
    mkdirSync(cwd);
    symlinkSync(cwd, link);
    expect(variablesOf({ cwd, env: { PWD: link } }).PWD).toBe(link);
    expect(variablesOf({ cwd: link, env: { PWD: folder } }).PWD).toBe(cwd);
    expect(variablesOf({ cwd }).OLDPWD).toBeUndefined();
  });

  test("a launch that is cut short anywhere starts nothing", () => {
    const cwd = makeFolder();
    const script = launchScript("t", { argv: ["/bin/mkdir", "a", "b"], env: {}, cwd }, "/l").trimEnd();
    for (let length = script.indexOf("exec"); length < script.length; length++) feed(script.slice(0, length));
    expect(existsSync(join(cwd, "a"))).toBe(false);
    feed(script);
    expect(existsSync(join(cwd, "b"))).toBe(true);
  });
});

test("a NUL, which would end a text unseen, is refused", () => {
  expect(() => launchScript("t", { argv: ["a\0b"], env: {}, cwd: "/" }, "/log")).toThrow("EINVAL");
});

test.for([
  ["its code", "3 mine", "3"],
  ["its code, over a longer line", "0 mine\nrlier closed", "0"],
  ["its code, after the wrapper's exit", "0 mine closed", "0"],
  ["nothing, if the wrapper was killed with the code of the job before", "0 earlier", ""],
  ["nothing, if it is as it was made", "", ""],
  ["that it never started, if the wrapper exited after the job before", "0 earlier closed", "unstarted"],
  ["that it never started, if the wrapper exited with no job", "- - closed", "unstarted"],
])("a wrapper's exit file tells an attempt %s", ([, text, expected]) => {
  expect(recordOf("mine", text)).toBe(expected);
});
