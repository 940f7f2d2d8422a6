// Imaginary GPUs, shared through a folder by the stand-in driver and nvidia-smi, the stand-in engine and a test.
import {
  appendFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";

/** What a driver keeps for itself on each card. */
export const RESERVED_MIB = 100;

export function isAlive(pid) {
  try {
    return !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, "latin1"));
  } catch {
    return false;
  }
}

export class Cards {
  constructor(folder = process.env.RIG_FOLDER) {
    this.folder = folder;
    for (const name of ["allocations", "gates"]) mkdirSync(join(folder, name), { recursive: true });
  }

  /** `{ gpus: [{ uuid, name, totalMib, unified, slices }], foreign: [{ gpu, mib, pid, name }], fault, hideProcesses }` */
  get machine() {
    return JSON.parse(readFileSync(join(this.folder, "machine.json"), "utf8"));
  }

  update(changes) {
    const earlier = existsSync(join(this.folder, "machine.json")) ? this.machine : { foreign: [] };
    this.write("machine.json", { ...earlier, ...changes });
  }

  /** What processes hold now. One that frees late holds on after its death, until its gate opens. */
  allocations() {
    const names = readdirSync(join(this.folder, "allocations")).filter((name) => name.endsWith(".json"));
    const all = names.map((name) => JSON.parse(readFileSync(join(this.folder, "allocations", name), "utf8")));
    const held = all.filter(({ pid, freeAfter }) => isAlive(pid) || (freeAfter && !this.isOpen(freeAfter)));
    const { gpus, foreign } = this.machine;
    return [...held, ...foreign.map(({ gpu = 0, ...rest }) => ({ uuid: gpus[gpu].uuid, ...rest }))];
  }

  usedMib(uuid) {
    const held = this.allocations().filter((one) => one.uuid === uuid || one.parent === uuid);
    return held.reduce((total, { mib }) => total + mib, 0);
  }

  /** The devices that a process may use, by default this one, in the order that CUDA would number them. */
  visible(list = process.env.CUDA_VISIBLE_DEVICES) {
    const { gpus } = this.machine;
    const slices = gpus.flatMap(({ uuid, slices = [] }) =>
      slices.map((slice) => ({ ...slice, parent: uuid })),
    );
    if (list === undefined) return gpus;
    return list
      .split(",")
      .flatMap((id) => (id && (gpus[id] ?? [...gpus, ...slices].find(({ uuid }) => uuid === id))) || []);
  }

  /** Takes first and looks after, so that two takers at once cannot both get the last of a card. */
  allocate({ uuid, parent, totalMib, unified }, mib, details) {
    const { pid = process.pid } = details;
    const file = `allocations/${pid}-${uuid}-${process.hrtime.bigint()}.json`;
    this.write(file, { uuid, parent, mib, pid, ...details });
    if (unified || this.usedMib(uuid) <= totalMib - (parent ? 0 : RESERVED_MIB)) return;
    this.record({ event: "over-commit", name: details.name, uuid, mib });
    this.write(file, { uuid, mib: 0, pid });
    throw new Error(`cudaMalloc failed: out of memory (allocating ${mib} MiB)`);
  }

  /** Gives back all that a process holds. */
  free(pid = process.pid) {
    for (const name of readdirSync(join(this.folder, "allocations"))) {
      if (name.startsWith(`${pid}-`)) this.write(`allocations/${name}`, { mib: 0, pid });
    }
  }

  record(event) {
    appendFileSync(join(this.folder, "events.jsonl"), `${JSON.stringify({ pid: process.pid, ...event })}\n`);
  }

  events() {
    const file = join(this.folder, "events.jsonl");
    const lines = existsSync(file) ? readFileSync(file, "utf8").split("\n").slice(0, -1) : [];
    return lines.map((line) => JSON.parse(line));
  }

  /** Gates let a test say when a stand-in goes on, so that neither has to sleep. */
  open(gate) {
    writeFileSync(join(this.folder, "gates", gate), "");
  }

  isOpen(gate) {
    return existsSync(join(this.folder, "gates", gate));
  }

  async untilOpen(gate, meanwhile = () => true) {
    while (!this.isOpen(gate) && meanwhile() !== false)
      await new Promise((resolve) => setTimeout(resolve, 20));
  }

  write(name, value) {
    const file = join(this.folder, name);
    writeFileSync(`${file}.new`, JSON.stringify(value));
    renameSync(`${file}.new`, file);
  }
}
