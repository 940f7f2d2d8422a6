// What Slurm's commands print and ask for. The daemon's answers are made up.
import { spawnSync } from "node:child_process";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { runSlurmCommand } from "../../src/cli/slurm/main.js";
import { scriptOf } from "../../src/cli/slurm/step-script.js";
import { Transport } from "../../src/client/transport.js";

const NOW = new Date(2030, 5, 15, 12);
const ago = (seconds) => new Date(NOW - seconds * 1000).toISOString();

const job = (id, more) => ({
  ...{
    id: `${id}`,
    kind: "job",
    name: "train",
    owner: "ann",
    uid: 1000,
    project: null,
    priority: 0,
    host: "box",
  },
  ...{
    state: "queued",
    wait_code: "held",
    reason: null,
    exit_code: null,
    attempt: 0,
    time_limit_seconds: null,
  },
  ...{ array_id: null, array_index: null, array_limit: null, peak: { memory_mib: null } },
  ...{ created_at: ago(7200), started_at: null, ended_at: null, expires_at: null },
  claim: { gpus: 0, memory_mib: 1024, cpus: 1 },
  ...more,
});
const running = { state: "running", wait_code: null, started_at: ago(65), attempt: 1 };
const ended = (reason, exit_code, seconds) => ({
  ...{ state: "ended", reason, exit_code, attempt: 1, peak: { memory_mib: 300 } },
  ...{ started_at: ago(seconds + 3700), ended_at: ago(seconds) },
});
const member = (index, more) =>
  job(10 + index, { name: `sweep[${index}]`, array_id: "10", array_index: index, array_limit: 2, ...more });

const JOBS = [
  job(1, ended("time_limit_exceeded", 143, 86_400)),
  job(3, {
    name: "averyveryverylongname",
    time_limit_seconds: 93_600,
    claim: { gpus: 2, memory_mib: 4096, cpus: 1 },
  }),
  job(4, { ...running, name: "a|b", owner: "bob", uid: 1001, state: "parked" }),
  job(5, { ...running, kind: "model", name: "chat" }),
  member(0, ended("failed", 3, 60)),
  member(1, { ...running, time_limit_seconds: 600, expires_at: ago(-535) }),
  ...[2, 3, 4, 7].map((index) => member(index, { wait_code: "array_limit" })),
];

function answer(path) {
  const { pathname, searchParams: query } = new URL(path, "http://daemon");
  const ids = query.get("ids")?.split(",");
  const status = {
    ...{ host: "box", pauses: [], gpus: [{ holders: [{}] }, { holders: [] }] },
    budget: { cpus: 8, leased_cpus: 2, memory_mib: 64_000, leased_memory_mib: 2048, foreign_memory_mib: 0 },
  };
  const pick = {
    "/workloads": ({ state }) => state !== "ended",
    "/history": ({ ended_at }) => ended_at !== null && ended_at >= query.get("since"),
    "/jobs": ({ id, array_id }) => ids.includes(id) || ids.includes(array_id),
  }[pathname];
  if (pick) return { workloads: JOBS.filter(pick) };
  return (
    { "/me": { user: "ann" }, "/status": status }[pathname] ?? { command: ["/x/exp.sh"], cwd: "/x\x1b[2J\ny" }
  );
}

let posts;
beforeEach(() => {
  posts = [];
  vi.useFakeTimers({ now: NOW, toFake: ["Date"] });
  vi.spyOn(Transport, "to").mockReturnValue({
    get: async (path) => answer(path),
    post: async (path, body) => posts.push([path, body]),
  });
});
afterEach(() => {
  vi.useRealTimers();
  vi.restoreAllMocks();
  vi.unstubAllEnvs();
});

/** Resolves to all that the command printed, and its exit code if that is not 0. */
async function run(line, ...more) {
  let text = "";
  for (const stream of [process.stdout, process.stderr])
    vi.spyOn(stream, "write").mockImplementation((chunk) => {
      text += chunk;
    });
  const [name, ...args] = line.split(" ");
  const code = await runSlurmCommand(name, [...args, ...more]);
  return code === 0 ? text : `${text}[${code}]`;
}
const lines = (...all) => `${all.join("\n")}\n`;

test("squeue has Slurm's columns, and folds the pending jobs of an array", async () => {
  expect(await run("squeue")).toBe(
    lines(
      "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)",
      "                 3      main averyver      ann PD       0:00      1 (JobHeldUser)",
      "      10_[2-4,7%2]      main    sweep      ann PD       0:00      1 (JobArrayTaskLimit)",
      "              10_1      main    sweep      ann  R       1:05      1 box",
      "                 4      main      a|b      bob  S       1:05      1 box",
    ),
  );
});

test.for([
  [
    "squeue -h -j 3 -o %5j|%.5j|%l|%L|%m|%b|%S|%V",
    "avery|avery|1-02:00:00|1-02:00:00|4G|gres:gpu:2|N/A|2030-06-15T10:00:00",
  ],
  ["squeue -j 10_1 -O jobid:4,state:.9x,timeleft:", "JOBI    STATExTIME_LEFT", "11    RUNNINGx8:55"],
  ["squeue -hr --me -n sweep -t pd -S -i -o %i", "10_7", "10_4", "10_3", "10_2"],
  ["squeue --noheader -o %i:%t -t all -p any -u ann", "10_0:F", "3:PD", "10_[2-4,7%2]:PD", "10_1:R"],
  ["squeue -h -u 1001 -o %A,%Z", "4,/x\ufffd[2J y"],
  ["squeue -h -o %A -n sweep", "10", "11"],
  ["squeue -h -o %A -j 10_3", "13"],
  ["squeue -h -o %i -j 10_[3,7],99", "10_[3,7%2]"],
  [
    "sacct -nPX -j 1,4 -o jobid,jobname,state,exit,elapsed",
    "1|train|TIMEOUT|0:15|01:01:40",
    "4|a_b|RUNNING|0:0|00:01:05",
  ],
  [
    "sacct -p -j 10_0 --format=JobID,State,ExitCode,MaxRSS,User",
    "JobID|State|ExitCode|MaxRSS|User|",
    "10_0|FAILED|3:0|307200K|ann|",
    "10_0.batch|FAILED|3:0|307200K||",
  ],
  [
    "sacct -X -j 3 -o JobID,JobName,State%-8",
    "JobID           JobName State    ",
    "------------ ---------- -------- ",
    "3            averyvery+ PENDING  ",
  ],
  ["sacct -nPX -j 10_0 --units=G -o MaxRSS,TotalCPU,ReqMem", "0.29G||1G"],
  ["sacct -nPX -o JobIDRaw -s F,TO,R", "10", "11"],
  ["sacct -nPX -o JobIDRaw -s F,TO,R -a -S now-2days", "1", "4", "10", "11"],
  [
    "sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State --starttime 2030-06-13T00:00 --endtime now --name train",
    "1|TIMEOUT",
  ],
  [
    "sinfo",
    "PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST",
    "main*        up   infinite      1    mix box",
  ],
  ["sinfo -N", "NODELIST   NODES PARTITION STATE ", "box            1     main* mix   "],
  ["sinfo -h -o %P,%G,%C,%e,%T", "main*,gpu:2,2/6/0/8,61952,mixed"],
  ["scontrol show hostname a[01-02,7]x,b", "a01x", "a02x", "a7x", "b"],
  ["sbatch --version", "slurm-hotdesk 22.05.0"],
])("%s", async ([line, ...expected]) => expect(await run(line)).toBe(lines(...expected)));

test("scontrol shows a job and the node as keys and values", async () => {
  expect(await run("scontrol show job 10_1")).toMatch(
    /^JobId=11 ArrayJobId=10 ArrayTaskId=1 ArrayTaskThrottle=2 JobName=sweep\n {3}UserId=ann\(1000\)\n.*JobState=RUNNING Reason=None\n.*RunTime=00:01:05 TimeLimit=00:10:00\n.*Command=\/x\/exp.sh\n/s,
  );
  expect((await run("scontrol -o show job 10")).match(/ArrayTaskId=\S+/g)).toHaveLength(3);
  expect(await run("scontrol show node -o")).toMatch(
    /^NodeName=box .* AllocTRES=cpu=2,mem=2G,gres\/gpu=1\n$/,
  );
});

const stop = (...ids) => ["/stop", { ids, detach: true }];

test.for([
  ["scancel 10", stop("11", "12", "13", "14", "17")],
  ["scancel 10_[0-2] 3 99", stop("11", "12", "3")],
  ["scancel 1"],
  ["scancel 3 5", stop("3")],
  ["scancel -t PENDING -n sweep", stop("12", "13", "14", "17")],
  ["scancel -u bob", stop("4")],
  ["scancel -n a|b"],
  ["scancel 10 --signal SIGUSR1", ["/workloads/11/signal", { signal: "SIGUSR1", to: "main" }]],
  ["scancel -bs 15 11", ["/workloads/11/signal", { signal: "SIGTERM", to: "command" }]],
  ["scontrol hold 3,10_7", ["/update", { ids: ["3", "17"], hold: true }]],
  ["scontrol requeue 10", ["/workloads/11/requeue", { hold: false }]],
  ["scontrol update jobid=3 TimeLimit+=60 nice=5", ["/update", { ids: ["3"], time: "97200s", priority: -5 }]],
  ["scontrol update job 10_2 ArrayTaskThrottle=4", ["/update", { ids: ["12"], array_limit: 4 }]],
])("%s", async ([line, ...expected]) => {
  expect(await run(line)).toBe("");
  expect(posts).toEqual(expected);
});

test("an array's first job means only itself by its own ID", async () => {
  vi.stubEnv("SLURM_JOB_ID", "10");
  expect(await run("sacct -nPX -o JobID -j 10")).toBe("10_0\n");
  expect((await run("sacct -nPX -o JobID -j 10_*")).split("\n")).toHaveLength(7);
});

test.for([
  ["squeue -j 1", /^squeue: error: Invalid job id specified/],
  ["squeue -o %k", /no field "%k" here. The supported fields are %i/],
  ["squeue -O Licenses", /no field "Licenses"/],
  ["squeue -t sleeping", /"sleeping" is not a job state/],
  ["squeue --iterate=5", /no option "--iterate"/],
  ["sacct -o MaxRAM", /no field "MaxRAM"/],
  ["scancel", /No job identification provided/],
  ["scancel --me ", /No job identification provided/],
  ["scancel -p gpu", /no option "-p"/],
  ["scancel 11.0", /"11.0" is not a job's ID/],
  ["scancel -s LOUD 11", /"LOUD" is not a signal/],
  ["scontrol requeue 1", /already finished. `hotdesk rerun 1`/],
  ["scontrol update JobId=3 Partition=x", /cannot update "Partition=x"/],
  ["scontrol show hostnames a[0-999999999]", /not a list of hosts/],
  ["scontrol suspend 3", /no command "suspend"/],
  ["srun --jobid=4 --pty bash", /`hotdesk exec 4`/],
])("%s is an error", async ([line, message]) => {
  expect(await run(line)).toMatch(new RegExp(`${message.source}.*\\[1]$`, "s"));
  expect(posts).toEqual([]);
});

test.for(["/bin/sh", "/bin/bash"])("%s runs a step's tasks, and exits with their highest code", (shell) => {
  const runStep = (command, more) => {
    const tasks = [0, 1, 2].map((rank) => ({ variables: { RANK: rank } }));
    const script = scriptOf({ optionCount: 1, variables: { ODD: "'$(x)" }, tasks, ...more });
    return spawnSync(shell, ["-c", script, "srun", "-n3", "sh", "-c", command], {
      input: "in\n",
      encoding: "utf8",
    });
  };
  const { status, stdout } = runStep('read -r line; echo "$RANK $ODD $line"; exit $((RANK * 7 % 10))');
  expect([status, ...stdout.split("\n").sort()]).toEqual([7, "", "0 '$(x) in", "1 '$(x) ", "2 '$(x) "]);
  expect(runStep("[ $RANK != 2 ] || exit 4; exec sleep 100", { endsOnFailure: true }).status).toBe(4);
});
