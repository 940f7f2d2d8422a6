/** A Jupyter kernelspec whose kernel runs under a session, for editors that start their own. */
import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { refuse } from "../../client/errors.js";
import { shellWord } from "../../common/format.js";
import { stateFolder } from "../../system/home.js";
import { findProgram } from "../../system/programs.js";
import { selfArgv } from "../self.js";

/**
 * Runs ipykernel with two more threads. `report` counts each cell as activity, however light. `follow` exits as soon
 * as the hotdesk command is killed. Otherwise the lease would stay until it lapsed, and the old kernel would answer
 * in place of the editor's next one.
 */
const BOOTSTRAP = `import os, subprocess, sys, threading, time
import psutil
from ipykernel.kernelapp import IPKernelApp
client, node, main, every = int(sys.argv[1]), sys.argv[2], sys.argv[3], float(sys.argv[4])
del sys.argv[1:5]
ran = threading.Event()
def report():
    while ran.wait():
        ran.clear()
        subprocess.run([node, main, "extend", os.environ["HOTDESK_ID"]], stdin=subprocess.DEVNULL, capture_output=True)
        time.sleep(every)
def follow():
    try:
        command = psutil.Process(client)
        while command.is_running() and command.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.05)
    finally:
        os._exit(1)
app = IPKernelApp.instance()
app.initialize()
app.shell.events.register("pre_run_cell", lambda *_: ran.set())
for chore in (report, follow):
    threading.Thread(target=chore, daemon=True).start()
app.start()`;

/** Cells are reported at most this often, unless the idle limit is so short that it takes more. */
const REPORT_SECONDS = 60;

export function kernelCommand(python: string, connectionFile: string, idleMs = Infinity): string[] {
  const every = Math.min(REPORT_SECONDS, idleMs / 4000);
  return [python, "-c", BOOTSTRAP, `${process.pid}`, ...selfArgv(), `${every}`, "-f", connectionFile];
}

function dataFolder(): string {
  const { JUPYTER_DATA_DIR, XDG_DATA_HOME } = process.env;
  if (JUPYTER_DATA_DIR) return JUPYTER_DATA_DIR;
  if (process.platform === "darwin") return join(homedir(), "Library", "Jupyter");
  return join(XDG_DATA_HOME || join(homedir(), ".local", "share"), "jupyter");
}

function findPython(given: string | undefined): string {
  const python = given === undefined ? (findProgram("python3") ?? findProgram("python")) : findProgram(given);
  if (!python)
    refuse(
      `There is no ${given ?? "python3 on the PATH"}.`,
      "Activate your environment, or name its Python with --python.",
    );
  try {
    execFileSync(python, ["-c", "import ipykernel, psutil"], { stdio: "ignore" });
  } catch {
    refuse(`${python} has no ipykernel.`, `Run \`${shellWord(python)} -m pip install --upgrade ipykernel\`.`);
  }
  return python;
}

export interface KernelOptions {
  /** The session's flags, as typed. */
  flags: string[];
  size: string;
  name?: string | undefined;
  displayName?: string | undefined;
  python?: string | undefined;
}

export function writeKernelspec({ flags, size, python: given, ...terms }: KernelOptions) {
  const name = terms.name ?? `hotdesk-${size.toLowerCase().replaceAll(/[^a-z\d.]+/g, "-")}`.replace(/-$/, "");
  if (!/^[a-z\d][\w.-]*$/i.test(name))
    refuse(`"${name}" is not a valid kernel name.`, "Use letters, digits, dots, dashes and underscores.");
  const python = findPython(given);
  const { HOTDESK_HOME } = process.env;
  const start = ["kernel", "start", ...flags, "--name", name, "--python", python, "{connection_file}"];
  const spec = {
    argv: [...selfArgv(), ...start],
    display_name: terms.displayName ?? `Python (hotdesk, ${size})`,
    language: "python",
    // A signal would reach hotdesk's command, and not the kernel.
    interrupt_mode: "message",
    ...(HOTDESK_HOME && { env: { HOTDESK_HOME: stateFolder() } }),
  };
  const folder = join(dataFolder(), "kernels", name.toLowerCase());
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, "kernel.json"), `${JSON.stringify(spec, null, 2)}\n`);
  return { name: name.toLowerCase(), display_name: spec.display_name, path: folder, python };
}
