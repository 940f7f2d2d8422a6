// From `#SBATCH` lines to the fields of a submission. The daemon's answers are made up.
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { nameOf } from "../../src/cli/slurm/getopt.js";
import { SBATCH } from "../../src/cli/slurm/job-options.js";
import { withSbatchLines } from "../../src/cli/slurm/submit-script.js";
import { parseMoment, parseTimeLimit } from "../../src/cli/slurm/units.js";
import { read } from "../docs/manual.js";

const folder = mkdtempSync(join(tmpdir(), "hotdesk-slurm-"));
const path = join(folder, "exp.sh");
afterAll(() => rmSync(folder, { recursive: true }));

const job = (id, more = {}) => ({ id, kind: "job", name: "old", array_id: null, array_index: null, ...more });
const JOBS = [
  job("7"),
  ...[0, 1, 2].map((index) => job(`${10 + index}`, { array_id: "10", array_index: index })),
];
const ANSWERS = {
  "/models": { models: [{ name: "chat", aliases: ["gpt"] }] },
  "/status": {
    gpus: [{ name: "NVIDIA A100-SXM4-80GB" }, { name: "NVIDIA GeForce RTX 4090" }],
    budget: { cpus: 15 },
  },
  "/me": { user: "ann" },
  "/workloads": { workloads: [job("7"), job("8", { name: "other" })] },
  "/jobs": { workloads: JOBS },
};
const daemon = { get: async (route) => ANSWERS[route.split("?")[0]] };

let notes;
beforeEach(() => {
  notes = [];
  vi.spyOn(process.stderr, "write").mockImplementation((text) => notes.push(text));
});
afterEach(() => {
  vi.restoreAllMocks();
  vi.unstubAllEnvs();
});

function submitFile(content, flags = {}, command = [path], addedEnv = undefined) {
  writeFileSync(path, content, { mode: 0o755 });
  return withSbatchLines(daemon, command, flags, addedEnv);
}
const scriptOf = (lines) => `#!/bin/bash\n${lines.replaceAll(/^/gm, "#SBATCH ")}\necho\n`;
const submit = (lines, flags = {}, addedEnv = undefined) =>
  submitFile(scriptOf(lines), flags, [path], addedEnv);
const termsOf = async (lines, flags) => {
  const { slurm: _slurm, script: _script, ...fields } = await submit(lines, flags);
  return fields;
};
const refusalOf = (submitting) =>
  submitting.then(
    () => "accepted",
    ({ detail }) => `${detail.message} ${detail.hint}`.replace(`${folder}/`, ""),
  );

describe("options", () => {
  test.for([
    ["-J 'my run' # a comment", { name: "my run" }],
    ['--job-name "a #1"#b', { name: "a #1" }],
    ["-Jx -Hc4", { name: "x", hold: true, cpus: 4 }],
    ["--job=a\\ b --acco\nlab", { name: "a b", project: "lab" }],
    ["-t 5\n--time=1-2", { time: "93600s" }],
    ["--time=0", {}],
    ["--gres=gpu", { gpus: 1 }],
    ["--gres=gpu:2 -N 1-4", { gpus: 2 }],
    ["--gres=gres/gpu:a100:1", { gpus: 1, device: ["NVIDIA A100-SXM4-80GB"] }],
    ["-G rtx_4090:1", { gpus: 1, device: ["NVIDIA GeForce RTX 4090"] }],
    ["--gres=gpu:4 --gpus-per-node=2", { gpus: 2 }],
    ["--ntasks-per-node=2 --gpus-per-task=2 -c 3", { gpus: 4, cpus: 6 }],
    ["--gpus=2 --ntasks-per-gpu=2", { gpus: 2, cpus: 4 }],
    ["--gpus=2 --cpus-per-gpu=3 --mem-per-gpu=8G", { gpus: 2, cpus: 6, memory: "16384M" }],
    ["-n 2 -c 2 --mem-per-cpu=500", { cpus: 4, memory: "2000M" }],
    ["--mem=1500K", { memory: "2M" }],
    ["--mem-per-cpu=1g --mem=1TB", { memory: "1048576M" }],
    ["--mem=0 --mail-type=NONE", {}],
    ["--exclusive --gres=gpu:1", { gpus: 2, cpus: 15 }],
    ["--nice", { priority: -100 }],
    ["--nice=10000", { priority: -1000 }],
    ["--requeue", { requeue: true }],
    ["--requeue --no-requeue", {}],
    ["-a 0-9:3%2 -o o/%A_%a -e none", { array: "0-9:3%2", output: "o/%A_%a", error: "/dev/null" }],
    ["--array=[1-9]%2", { array: "1-9%2" }],
    ["--array=1,3,", { array: "1,3" }],
    ["--open-mode=append -D /data", { append: true, cwd: "/data" }],
    ["-t 10 --signal=B:SIGUSR1@90", { time: "600s", signal: "SIGUSR1@90s", signal_to: "command" }],
    ["-t 10 --signal=USR2", { time: "600s", signal: "USR2@60s", signal_to: "handlers" }],
    ["-d afterok:7:10", { after: ["7", "10", "11", "12"] }],
    ["-d afterok:10_1,afterany:7", { after: ["11"], after_any: ["7"] }],
    ["-d 7", { after_any: ["7"] }],
    ["-d afternotok:10", { after_failure: ["10", "11", "12"] }],
    ["-J old -d singleton", { name: "old", after_any: ["7"] }],
    ["-d singleton", {}],
    ["-d singleton -a 1-4", { array: "1-4", array_limit: 1 }],
  ])("%j", async ([lines, fields]) => {
    expect(await termsOf(lines)).toEqual({ name: "exp.sh", ...fields });
    expect(notes).toEqual([]);
  });

  test.for([
    ["--gres=gpu:2", { vram: "8G" }, { gpus: 2 }],
    ["--gres=gpu:0", { vram: "8G" }, {}],
    ["--gres=gpu:a100:2 --mem-per-gpu=1G", { gpus: 0 }, {}],
    ["--gres=gpu:a100:1", { device: ["1"] }, { gpus: 1 }],
    ["-c 8 --mem-per-cpu=1G", { cpus: 2 }, { memory: "2048M" }],
    ["-d afterok:999", { after_any: ["7"] }, {}],
    ["-a 1-4", { array: "7" }, {}],
    [
      "-J a -A b --nice -o c --mem=1G",
      { name: "x", project: "y", priority: 0, output: "z", memory: "2G" },
      {},
    ],
    ["-t 1 --signal=USR1@90", { time: "1h" }, { signal: "USR1@90s", signal_to: "handlers" }],
    ["-t 9 --signal=B:USR1@90", { signal: "INT@1m" }, { time: "540s" }],
  ])("flags win over %j", async ([lines, flags, fields]) => {
    expect(await termsOf(lines, { time: undefined, ...flags })).toEqual({
      name: "exp.sh",
      ...flags,
      ...fields,
    });
  });

  test("a signal warns of the machine's own time limit too", async () => {
    vi.spyOn(daemon, "get").mockResolvedValue({ ...ANSWERS["/models"], default_time_limit_seconds: 3600 });
    expect(await termsOf("--signal=USR1@90")).toMatchObject({ signal: "USR1@90s" });
  });

  test("all that is ignored or adjusted draws one note", async () => {
    const lines = "-p gpu --qos=high\n--gres=gpu:v100:1,gpumem:9G -p other -J gpt\n-t 1 --signal=USR2@90";
    expect(await termsOf(lines)).toMatchObject({ name: "job-gpt", gpus: 1, signal: "USR2@30s" });
    expect(notes).toEqual([
      "hotdesk: --partition, --qos and --gres=gpumem:9G have no meaning here, and are ignored. No GPU here is of the type v100, so any GPU will do. It is named job-gpt, as gpt would be mistaken for the model. --signal is sent 30s before the end, as the time limit is so short.\n",
    ]);
    expect(await termsOf("-J 2024 --signal=B:USR2@30")).toEqual({ name: "job-2024" });
  });

  test.for([
    ["-c 1\n--nodes=2", /^exp.sh, line 3: --nodes=2 cannot be honoured.* Ask for --nodes=1/],
    ["-n 8 --ntasks-per-node=4", /line 2: --ntasks=8 is more than the 4 tasks of one node/],
    ["-c 1\nhetjob\n-c 2", /line 3: A heterogeneous job/],
    ["--tiem=5", /line 2: .* no option "--tiem". Did you mean "--time"/],
    ["--cpus=4", /--cpus is ambiguous: it matches --cpus-per-task and --cpus-per-gpu/],
    ["--time=1h", /line 2: --time: "1h" is not a time limit. Write minutes/],
    ["--mem=$MEM", /"\$MEM" is not a size/],
    ["--gres = gpu:1", /"gpu:1" is not an option/],
    ["--gres=gpu=1", /names no resource/],
    ["--gres=shard:2", /--vram/],
    ["–mem=4G", /"–mem=4G" is not an option/],
    ["-J 'open", /A ' is never closed/],
    ["--hold=1", /--hold takes no value/],
    ["--time", /--time has no value/],
    ["-a 5-1", /line 2: --array: "5-1" counts backwards/],
    ["--container=x", /--image/],
    ["--wrap=ls", /--wrap cannot be in a script/],
    ["-d aftercorr:10", /line 2: --dependency=aftercorr:10 is a kind .* Use afterok/],
    ["-d afterok:7?afterok:10", /waits for all of its dependencies/],
    ["-d afternotok:7:10", /Give afternotok one job or array/],
    ["-d afterok:", /does not name jobs/],
    ["-d afterok:10_9", /names 10_9, and there is no such job/],
  ])("%j is refused", async ([lines, message]) => expect(await refusalOf(submit(lines))).toMatch(message));

  test("a variable is set only where sbatch sets it", async () => {
    const variablesOf = async (...args) => (await submit(...args)).slurm.variables;
    expect(Object.keys(await variablesOf("--gres=gpu:1")).sort()).toEqual(
      ["JOB_PARTITION", "SUBMIT_DIR", "SUBMIT_HOST", "TASKS_PER_NODE"].map((name) => `SLURM_${name}`),
    );
    expect(await variablesOf("--ntasks-per-node=2 -c 8 -a 5-20:5", { cpus: 6 })).toMatchObject({
      SLURM_NTASKS: "2",
      SLURM_NTASKS_PER_NODE: "2",
      SLURM_CPUS_PER_TASK: "3",
      SLURM_ARRAY_TASK_COUNT: "4",
      SLURM_ARRAY_TASK_MAX: "20",
      SLURM_ARRAY_TASK_STEP: "5",
    });
  });

  test("--export chooses the environment, and --env wins over it", async () => {
    vi.stubEnv("KEPT", "1");
    const env = { PATH: "/bin", KEPT: "1", SECRET: "2", A: "flag" };
    const envOf = async (list) => (await submit(`--export=${list}`, { env }, { A: "flag" })).env;
    expect(await envOf("NONE")).toEqual({ PATH: "/bin", A: "flag" });
    expect(await envOf(`"KEPT,UNSET,A=1,B='x,y'"`)).toEqual({ PATH: "/bin", KEPT: "1", A: "flag", B: "x,y" });
    expect(await envOf("ALL,SECRET=3")).toEqual({ ...env, SECRET: "3" });
  });

  test("the manual's table says of each option what is done with it", () => {
    const rows = [...read("docs/slurm.md").matchAll(/^\| (.*?) \| (obeyed|noted|refused) \|/gm)];
    const listed = (how) =>
      rows.flatMap(([, cell, is]) => (is === how ? (cell.match(/(?<=`--)[\w-]+/g) ?? []) : [])).sort();
    expect(listed("obeyed")).toEqual(SBATCH.obeyed.map(nameOf).sort());
    expect(listed("refused")).toEqual(Object.keys(SBATCH.refused).map(nameOf).sort());
    expect(SBATCH.noted.map(nameOf)).toEqual(expect.arrayContaining(listed("noted")));
  });
});

describe("files", () => {
  const CLEAN =
    "#!/bin/sh\n\n# café\n#SBATCH -J résumé\n  #SBATCH -c 3\n##SBATCH -c 4\n#SBATCH --mem=2G\necho 'é'\n";
  const contentOf = ({ script }) => Buffer.from(script.content, "base64");

  test.for([
    ["as it is", CLEAN],
    ["with a byte order mark and CRLF", `\ufeff${CLEAN.replaceAll("\n", "\r\n")}`],
    ["with CR", CLEAN.replaceAll("\n", "\r")],
    ["in UTF-16", Buffer.from(`\ufeff${CLEAN.replaceAll("\n", "\r\n")}`, "utf16le")],
  ])("a script reads the same %s", async ([, content]) => {
    const { slurm: _slurm, ...fields } = await submitFile(content);
    expect(fields).toEqual({ name: "résumé", memory: "2048M", script: expect.anything() });
    expect(contentOf(fields).toString()).toBe(CLEAN);
  });

  test("Latin-1 is kept as it is, but is refused in an option", async () => {
    const bytes = Buffer.from("#!/bin/sh\n# café\n#SBATCH -c 2 # à la\necho é\n", "latin1");
    expect(contentOf(await submitFile(bytes))).toEqual(bytes);
    expect(await refusalOf(submitFile(Buffer.from(CLEAN, "latin1")))).toMatch(/line 4: .* not valid UTF-8/);
  });

  test("lines after the first command are not read, and a note says so unless the script writes them", async () => {
    expect(await submitFile("#!/bin/sh\nsbatch <<END\n#SBATCH -c 2\nEND\n")).toEqual({});
    expect(notes).toEqual([]);
    expect(await submitFile("#!/bin/sh\nset -e\n#SBATCH -c 2\n")).toEqual({});
    expect(notes).toEqual([expect.stringMatching(/from line 3 on come after a command/)]);
  });

  test("a script that calls srun draws a note if hotdesk's is not there", async () => {
    vi.stubEnv("PATH", folder);
    await submitFile(`${scriptOf("-c 2")}# srun is not needed\n`);
    expect(notes).toEqual([]);
    await submitFile(`${scriptOf("-c 2")}time srun python train.py\n`);
    expect(notes).toEqual([expect.stringContaining("hotdesk slurm install")]);
  });

  test("the script is found on the PATH and after a shell, and not in a shell's -c", async () => {
    vi.stubEnv("PATH", folder);
    const placeIn = async (...command) => (await submitFile(scriptOf("-c 2"), {}, command)).script?.argument;
    expect(await placeIn("exp.sh", "x")).toBe(0);
    expect(await placeIn("/bin/bash", "-eo", "pipefail", path, "x")).toBe(3);
    expect(await placeIn("sh", "-ec", path)).toBeUndefined();
    expect(await placeIn("cat", path)).toBeUndefined();
  });

  test("a FIFO, a folder and a huge binary are ordinary commands, and a huge script is refused", async () => {
    const [fifo, huge] = [join(folder, "fifo"), join(folder, "huge")];
    execFileSync("mkfifo", [fifo]);
    writeFileSync(huge, "\x7fELF");
    truncateSync(huge, 2 ** 33);
    for (const program of [fifo, folder, huge])
      expect(await withSbatchLines(daemon, [program], {})).toEqual({});
    expect(await refusalOf(submitFile(scriptOf("-c 1").padEnd(2 ** 20)))).toMatch(/larger than 512 KiB/);
  });
});

test("a time limit is read in Slurm's six forms, and rounded up to minutes", () => {
  const minutes = ["90", "1:30", "1:30:00", "1-2", "1-2:30", "1-0:0:1", "UNLIMITED"].map(
    (text) => parseTimeLimit(text) / 60,
  );
  expect(minutes).toEqual([90, 2, 90, 1560, 1590, 1441, Infinity]);
});

test.for([
  ["16:00", "next", [2030, 5, 15, 16]],
  ["9:30am", "next", [2030, 5, 16, 9, 30]],
  ["9:30", "this", [2030, 5, 15, 9, 30]],
  ["midnight", "next", [2030, 5, 16]],
  ["tomorrow", "next", [2030, 5, 16]],
  ["now+90", "next", [2030, 5, 15, 12, 1, 30]],
  ["now-2days", "this", [2030, 5, 13, 12]],
  ["2031-01-20T12:34:56", "next", [2031, 0, 20, 12, 34, 56]],
  ["04/20-08:00", "this", [2030, 3, 20, 8]],
  ["0420", "next", [2031, 3, 20]],
  ["042029", "this", [2029, 3, 20]],
])("%s is a moment", ([text, which, parts]) => {
  expect(parseMoment(text, which, new Date(2030, 5, 15, 12))).toEqual(new Date(...parts));
});

test.for(["", "soon", "2030-02-30", "25:00", "now+1year"])("%j is no moment", (text) =>
  expect(() => parseMoment(text, "next")).toThrow(/is not a time/),
);
