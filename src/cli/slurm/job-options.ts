/** Every option of sbatch, srun and `#SBATCH` lines, and whether hotdesk obeys, notes or refuses it. */

import { formatList } from "../../common/format.js";
import { nameOf, type Options, type OptionUsage, refuseOption, usages } from "./getopt.js";

export interface OptionTable {
  obeyed: OptionUsage[];
  /** They have no meaning here, and the job is right without them. */
  noted: OptionUsage[];
  /** The job would be wrong without them. Each has its way out. */
  refused: Record<OptionUsage, string>;
}

const SHARED: OptionTable = {
  obeyed: usages(`
    -J --job-name=, -A --account=, -t --time=, -b --begin=, -H --hold, --nice[=], -d --dependency=, --signal=,
    -N --nodes=, -n --ntasks=, --ntasks-per-node --tasks-per-node=, --ntasks-per-gpu=, -c --cpus-per-task=, --cpus-per-gpu=,
    --mincpus=, --mem=, --mem-per-cpu=, --mem-per-gpu=, --gres=, -G --gpus=, --gpus-per-node=, --gpus-per-socket=,
    --gpus-per-task=, --exclusive[=], -o --output=, -e --error=, --open-mode=, -D --chdir --workdir=, --export=, -Q --quiet`),
  noted: usages(`
    -p --partition=, -q --qos=, -C --constraint=, --prefer=, --reservation=, -M --clusters=, --cluster-constraint=,
    -w --nodelist=, -x --exclude=, -F --nodefile=, --mail-type=, --mail-user=, --comment=, --wckey=, -L --licenses=,
    --priority=, --time-min=, --tmp=, --hint=, -m --distribution=, -B --extra-node-info=, --sockets-per-node=,
    --cores-per-socket=, --threads-per-core=, --ntasks-per-core=, --ntasks-per-socket=, -S --core-spec=,
    --thread-spec=, --cpu-freq=, --gpu-freq=, --gpu-bind=, --mem-bind=, --tres-bind=, --gres-flags=, -O --overcommit,
    -s --oversubscribe, --contiguous, --spread-job, --switches=, --use-min-nodes, --network=, -k --no-kill[=],
    --reboot, --delay-boot=, --power=, --profile=, --acctg-freq=, --mcs-label=, --propagate[=], -v --verbose`),
  refused: {
    "--deadline=": "Use --time.",
    "--container=": "Use `hotdesk submit --image`.",
    "--uid=": "Submit it as that user.",
    "--gid=": "Submit it in that group.",
    "--bb=": "Copy the files in the script.",
    "--bbf=": "Copy the files in the script.",
    "--test-only": "Submit it with --hold, and then cancel it.",
  },
};

const withShared = (own: OptionTable): OptionTable => ({
  obeyed: [...SHARED.obeyed, ...own.obeyed],
  noted: [...SHARED.noted, ...own.noted],
  refused: { ...SHARED.refused, ...own.refused },
});

export const SBATCH = withShared({
  obeyed: usages("-a --array=, --requeue, --no-requeue, --parsable, --wrap=, -W --wait"),
  noted: usages("--kill-on-invalid-dep=, --get-user-env[=], --wait-all-nodes=, --batch=, --ignore-pbs"),
  refused: {
    "-i --input=": "Redirect the input in the script, with <.",
    "--export-file=": "Use --export.",
  },
});

export const SRUN = withShared({
  obeyed: usages(
    "--pty, -i --input=, -K --kill-on-bad-exit[=], --exact, --overlap, --jobid=, -u --unbuffered",
  ),
  noted: usages(`
    -l --label, --mpi=, --cpu-bind --cpu_bind=, --accel-bind=, -W --wait=, -E --preserve-env, -r --relative=,
    -T --threads=, -X --disable-status, --quit-on-interrupt, --resv-ports[=], --msg-timeout=, --slurmd-debug=,
    --x11[=], --bcast[=], --bcast-exclude=, --compress[=], --send-libs[=]`),
  refused: {
    "-I --immediate[=]": "Use `hotdesk run --on-conflict fail`.",
    "--multi-prog": "Choose the program by $SLURM_PROCID, in a script.",
    "--het-group=": "Submit each part as a job of its own.",
    "-Z --no-allocate": "Run the command without srun.",
    "--prolog=": "Run it before srun.",
    "--epilog=": "Run it after srun.",
    "--task-prolog=": "Run it in a script, before the command.",
    "--task-epilog=": "Run it in a script, after the command.",
  },
});

export const usagesOf = ({ obeyed, noted, refused }: OptionTable): OptionUsage[] => [
  ...obeyed,
  ...noted,
  ...Object.keys(refused),
];

export const helpOf = ({ obeyed, noted, refused }: OptionTable): Record<string, OptionUsage[]> => ({
  Obeyed: obeyed,
  "Ignored, with a note": noted,
  Refused: Object.keys(refused),
});

/** What a submission does otherwise than Slurm would. The user gets it all as one note. */
export class Notes {
  private readonly ignored = new Set<string>();
  private readonly sentences: string[] = [];

  ignore(what: string): void {
    this.ignored.add(what);
  }

  add(sentence: string): void {
    this.sentences.push(sentence);
  }

  get text(): string {
    const verbs = this.ignored.size === 1 ? "has no meaning here, and is" : "have no meaning here, and are";
    const ignored = this.ignored.size > 0 ? [`${formatList([...this.ignored])} ${verbs} ignored.`] : [];
    return [...ignored, ...this.sentences].join(" ");
  }
}

/** Refuses what cannot be honoured, and notes what is ignored. */
export function checkOptions(options: Options, { noted, refused }: OptionTable, notes: Notes): void {
  for (const [usage, hint] of Object.entries(refused)) {
    const option = options.last(nameOf(usage));
    if (option) refuseOption(option, "cannot be honoured here.", hint);
  }
  const names = new Set(noted.map(nameOf));
  // As in `--mpi=none`, "none" asks for what happens anyway.
  const ignored = options.given.filter(({ name, value }) => names.has(name) && !/^none$/i.test(value));
  for (const { name } of ignored) notes.ignore(`--${name}`);
  if (ignored.some(({ name }) => name === "mail-type"))
    notes.add("To be notified when a job ends, see `hotdesk notify`.");
}
