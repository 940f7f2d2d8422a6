/** Commands that put an editor's notebook kernels under sessions. */
import type { Command } from "commander";
import { plural } from "../../common/format.js";
import { parseLimit } from "../../config/units.js";
import { print } from "../output/print.js";
import { commandFields, envOf, foregroundFields, submitEnsuringDaemon } from "../requests/submit.js";
import type { KernelOptions } from "../setup/kernelspec.js";
import { addCommand, daemon, reportingCommands } from "./options.js";
import { type TaskOptions, withClocks, withPark, withQueue } from "./task-options.js";

async function startKernel(connectionFile: string, { python, ...options }: TaskOptions): Promise<void> {
  const idleMs = typeof options.idle === "string" ? parseLimit(options.idle) : undefined;
  const command = (await import("../setup/kernelspec.js")).kernelCommand(`${python}`, connectionFile, idleMs);
  const to = daemon();
  const fields = {
    ...commandFields("session", command, options),
    ...foregroundFields(options),
    kernel: true,
  };
  const { workload } = await submitEnsuringDaemon(to, fields, options);
  const { Foreground } = await import("../foreground/foreground.js");
  process.exitCode = await new Foreground(to, workload.id, envOf(options), false).run();
}

async function installKernel(options: TaskOptions & Pick<KernelOptions, "python" | "displayName">) {
  const { json: _json, name, python, displayName, ...terms } = options;
  const flags = Object.entries(terms).flatMap(([key, value]) => {
    const flag = `--${key.replace(/[A-Z]/, "-$&").toLowerCase()}`;
    if (value === false) return [flag.replace("--", "--no-")];
    return value === true ? [flag] : [flag, `${value}`];
  });
  const cards = terms.gpus ?? terms.device?.length;
  const size = terms.vram ?? (cards ? plural(cards, "GPU") : "no GPU");
  const { writeKernelspec } = await import("../setup/kernelspec.js");
  const spec = writeKernelspec({ flags, size, name, python, displayName });
  print(
    options,
    spec,
    ({ display_name, path }) => `Choose "${display_name}" in your editor. It is in ${path}.`,
  );
}

export function addKernelCommands(program: Command): void {
  const examples = ["kernel install --vram 8G", "kernel install --gpus 1 --python .venv/bin/python"];
  const add = reportingCommands(
    addCommand(program, "kernel", "run an editor's notebook kernels as hotdesk sessions", examples),
  );
  // The default is to fail: an editor gives up on a kernel that waits, but shows a failed kernel's message.
  const withTerms = (command: Command) =>
    withClocks(withPark(withQueue(command, "fail"))).option(
      "--name <name>",
      "the name of the kernel and of its sessions",
    );
  withTerms(
    add(
      "install",
      "install a Jupyter kernelspec, for editors such as VS Code that start their own kernels",
      examples,
    ),
  )
    .option("--python <program>", "the Python that has ipykernel installed (default: python3 on the PATH)")
    .option("--display-name <text>", "the name that editors show for the kernel")
    .action(installKernel);
  const startExample = "kernel start --vram 8G --python python3 kernel.json";
  withTerms(
    add(
      "start <connection-file>",
      "start a kernel as a session; the installed kernelspec runs this for you",
      [startExample],
    ),
  )
    .requiredOption("--python <program>", "the Python that has ipykernel installed")
    .action(startKernel);
}
