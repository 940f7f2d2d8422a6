import { lstatSync, mkdirSync, readdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Desk, eventually, gib } from "../rig/desk.js";
import { startSlurmDesk } from "../rig/slurm/commands.js";

/** Shell code that waits for a file. */
const waitFor = (file) => `until [ -e ${file} ]; do sleep 0.05; done`;

test("install overwrites only its own files, and says if they will not be found", async () => {
  const desk = new Desk({ cards: [] });
  const bin = join(desk.folder, "my bin");
  mkdirSync(bin);
  symlinkSync("/nowhere", join(bin, "sinfo"));
  writeFileSync(join(bin, "srun"), "real");
  expect(await desk.cli("slurm", "install", bin)).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("already has srun and sinfo, which hotdesk did not write"),
  });
  expect(readdirSync(bin).sort()).toEqual(["sinfo", "srun"]);
  expect([desk.read("my bin/srun"), lstatSync(join(bin, "sinfo")).isSymbolicLink()]).toEqual(["real", true]);

  expect((await desk.cli("slurm", "install", "new")).stderr).toMatch(/new is not on the PATH/);
  desk.install("sbatch", "echo real");
  desk.env.PATH += `:${desk.folder}/new`;
  expect((await desk.cli("slurm", "install", "new")).stderr).toMatch(
    /Another Slurm's .*bin\/sbatch comes first/,
  );
  expect(readdirSync(join(desk.folder, "new"))).toHaveLength(7);
});

test("submit obeys a script's lines unless told not to, and runs the script as it was", async () => {
  const { desk, save } = await startSlurmDesk();
  const body =
    'echo "$1 $SLURM_JOB_NAME $SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT $HOTDESK_VRAM_MIB $OMP_NUM_THREADS"';
  const header = ["#!/bin/sh\r", "#SBATCH -J exp -p gpu --gres=gpu:1 -c 2 --mem=200 -t 30 -H\r"];
  save("exp.sh", ...header, "#SBATCH --array=4-5 -o logs/%x-%A_%a.out", body);
  expect(await desk.cli("submit", "--vram", "8G", "--", "./exp.sh", "x")).toEqual({
    code: 0,
    stdout: "1\n2\n",
    stderr: "hotdesk: --partition has no meaning here, and is ignored.\n",
  });
  const swept = await desk.cli("submit", "--param", "lr=a,b,c", "--gpus", "0", "--", "sh", "exp.sh", "{lr}");
  expect(swept.stdout).toBe("3\n4\n5\n");
  save("exp.sh", "#!/bin/sh", "#SBATCH -N 2", 'echo "edited$SLURM_JOB_ID"');
  await desk.api("/update", { ids: ["1", "2", "3", "4", "5"], hold: false });
  expect(await desk.ended("2")).toMatchObject({
    reason: "completed",
    time_limit_seconds: 1800,
    claim: { gpus: 1, vram_mib: gib(8), memory_mib: 200, cpus: 2 },
  });
  expect(desk.read("logs/exp-1_5.out")).toBe("x exp 5/2 8192 2\n");
  await desk.ended("5");
  expect(desk.read("logs/exp-3_3.out")).toBe("c exp 3/3  2\n");

  expect((await desk.cli("submit", "--", "./exp.sh")).stderr).toMatch(/exp.sh, line 2: --nodes=2 cannot/);
  await desk.cli("submit", "--no-sbatch", "--output", "plain", "--", "./exp.sh");
  await desk.ended("6");
  expect(desk.read("plain")).toBe("edited\n");
  expect(await desk.cli("run", "--", "./exp.sh")).toMatchObject({
    stdout: "edited\n",
    stderr: expect.stringContaining("does not read the #SBATCH lines of ./exp.sh"),
  });
});

test("an array is submitted, held, watched, throttled, signalled, requeued and cancelled with Slurm's commands", async () => {
  const { desk, run, sh, save } = await startSlurmDesk();
  save(
    "sweep.sh",
    "#!/bin/bash",
    "#SBATCH -J sweep -a 0-3%1 -t 5",
    "trap 'scontrol requeue $SLURM_JOB_ID' USR1",
    'greet "run ${SLURM_RESTART_COUNT:-0}"',
    waitFor("never"),
  );
  // Lmod's `module` is such a function.
  const env = { "BASH_FUNC_greet%%": '() { echo "hello $1"; }', SBATCH_TIMELIMIT: "7" };
  expect(await run("sbatch", ["sweep.sh"], { env })).toEqual({
    code: 0,
    stdout: "Submitted batch job 1\n",
    stderr: "",
  });
  const input = "#!/bin/sh\necho tidied; exit 3\n";
  const tidying = run("sbatch", ["--parsable", "--wait", "-d", "afternotok:1", "-J", "tidy"], { input });
  await eventually(() => expect(desk.read("slurm-1_0.out")).toBe("hello run 0\n"));
  await desk.untilWhy("tidy", "dependency");
  expect(await sh("scontrol hold 1_3; squeue -h -o '%i %j %t %l %r'")).toBe(
    [
      "1_[1-2%1] sweep PD 7:00 JobArrayTaskLimit",
      "1_[3%1] sweep PD 7:00 JobHeldUser",
      "5 tidy PD UNLIMITED Dependency",
      "1_0 sweep R 7:00 None",
    ].join("\n"),
  );
  await sh("scontrol update JobId=1 ArrayTaskThrottle=0 TimeLimit=+3");
  await eventually(() => expect(desk.read("slurm-1_2.out")).toBe("hello run 0\n"));
  await sh("scancel -b -s USR1 1_0");
  await eventually(() => expect(desk.read("slurm-1_0.out")).toMatch(/hello run 1\n$/));
  expect(await sh("scontrol -o show job 1_1")).toMatch(
    new RegExp(`Restarts=0 .* TimeLimit=00:10:00 .* StdOut=${desk.folder}/slurm-1_1.out`),
  );
  await sh("scancel -s KILL 1_1; scancel -n sweep");
  expect(await tidying).toMatchObject({ code: 3, stdout: "5\n" });
  expect(desk.read("slurm-5.out")).toBe("tidied\n");
  expect((await sh("sacct -nPX -o JobID,State")).split("\n")).toEqual([
    ...[0, 1, 2, 3].map((index) => `1_${index}|CANCELLED`),
    "5|FAILED",
  ]);
  expect(await sh("sinfo -h -o '%P %G %C %t'")).toBe("main* gpu:2 0/8/0/8 idle");
});

test("srun starts steps in its job's lease with no Node above them, and divides its cards", async () => {
  const { desk, run, sh, save } = await startSlurmDesk();
  save("task.sh", "#!/bin/sh", 'echo "$SLURM_STEP_ID $SLURM_PROCID/$SLURM_NTASKS on $CUDA_VISIBLE_DEVICES"');
  save("hold.sh", "#!/bin/sh", 'echo "$CUDA_VISIBLE_DEVICES" >$1', waitFor("$1.go"));
  save("saver.sh", "#!/bin/sh", "trap 'echo saved; exit' TERM", "echo ready", waitFor("never"));
  save(
    "job.sh",
    "#!/bin/sh",
    "#SBATCH --gpus=2 -n 2 -o job.out",
    "srun -n1 sh -c 'echo $(($PPID - $0))' $$",
    "srun --gpus-per-task=1 -o ranks/%j.%s-%t ./task.sh",
    "srun --gres=gpu:3 ./task.sh",
    `for name in a b c; do srun -Q -n1 --gres=gpu:1 ./hold.sh $name & [ $name = c ] || ${waitFor("$name")}; done; wait`,
    "srun -o saver-%t ./saver.sh",
  );
  await sh("sbatch job.sh");
  await eventually(() => expect(desk.read("b")).not.toBe(""));
  await eventually(() => expect(desk.read("job.out")).toMatch(/Waiting until enough of it is free/));
  expect(desk.read("job.out").match(/Waiting until enough of it is free/g)).toHaveLength(1);
  expect(desk.read("job.out")).toMatch(/^0\nsrun: error: The step asks for 3 GPUs, and its job has 2/);
  expect(["ranks/1.1-0", "ranks/1.1-1", "a", "b"].map((file) => desk.read(file))).toEqual([
    "1 0/2 on 0\n",
    "1 1/2 on 1\n",
    "0\n",
    "1\n",
  ]);
  await sh("touch b.go");
  await eventually(() => expect(desk.read("c")).toBe("1\n"));
  await sh("touch a.go c.go");
  const savers = () => ["saver-0", "saver-1"].map((file) => desk.read(file));
  await eventually(() => expect(savers()).toEqual(["ready\n", "ready\n"]));
  await sh("scancel 1");
  await desk.ended("1");
  expect(savers()).toEqual([expect.stringMatching(/saved\n$/), expect.stringMatching(/saved\n$/)]);

  save(
    "pair.sh",
    "#!/bin/sh",
    'echo "$CUDA_VISIBLE_DEVICES of $SLURM_GPUS_ON_NODE, $OMP_NUM_THREADS threads" >$1',
    'case $HOTDESK_DEFAULTS in *"PET_MASTER_PORT=$PET_MASTER_PORT"*) ;; *) echo "a fixed port" >>$1 ;; esac',
    waitFor("$2"),
  );
  const pair = "srun -n1 -c2 ./pair.sh d e & srun -n1 -c2 pair.sh e d; wait";
  await sh(`sbatch -W -n2 -c3 --gpus-per-task=1 --wrap '${pair}'`);
  expect([desk.read("d"), desk.read("e")].sort()).toEqual(["0 of 1, 2 threads\n", "1 of 1, 2 threads\n"]);

  const ranks = await sh("srun -n2 --gpus-per-task=1 ./task.sh");
  expect(ranks.split("\n").sort()).toEqual(["0 0/2 on 0", "0 1/2 on 1"]);
  const shell = await run("srun", ["--pty", "-t", "5", "sh"], {
    input: "echo $SLURM_JOB_ID; srun ./task.sh; exit 6",
  });
  expect(shell).toMatchObject({ code: 6, stdout: "4\n0 0/1 on \n" });
  expect(await desk.ended("4")).toMatchObject({ kind: "session" });
});
