/**
 * Shows the warning before a lapse where a notebook's user looks: below the cell that they ran last, and in Jupyter's
 * terminals. Python kernels load a start-up file of ours, which watches a second file for the warning.
 */

import { appendFileSync, chmodSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { IdleClock, Mount } from "../../core/index.js";
import type { Watch } from "../../drivers/driver.js";
import type { JupyterActivity } from "../../engines/jupyter-activity.js";
import type { EnvChanges } from "../../hardware/vendor.js";
import { writeToTerminals } from "../../system/terminals.js";

const STARTUP = `def _hotdesk():
    import os, sys, threading, time
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    kernel, last = getattr(shell, "kernel", None), {}
    def watch():
        shown = ""
        while True:
            time.sleep(0.5)
            try:
                with open(path, encoding="utf-8") as file:
                    warning = file.read()
            except OSError:
                continue
            if last and warning != shown and warning[-1:] in ("", "\\n"):
                shown = warning
                # Editors place output by its parent's ID. Jupyter tells activity by its parent's type.
                parent = dict(last["header"], msg_type="kernel_info_request")
                if warning:
                    content = {"name": "stderr", "text": warning}
                    kernel.session.send(kernel.iopub_socket, "stream", content, parent=parent)
    if kernel:
        path = os.environ["HOTDESK_WARNING_FILE"]
        shell.events.register("pre_run_cell", lambda *_: last.update(header=shell.get_parent()["header"]))
        threading.Thread(target=watch, daemon=True).start()
    own = os.environ.get("HOTDESK_PYTHONSTARTUP")
    if own and os.path.isfile(own):
        with open(own, "rb") as file:
            exec(compile(file.read(), own, "exec"), globals())
_hotdesk()
del _hotdesk
`;

export class SessionWarnings {
  private readonly startupFile: string;
  private readonly warningFile: string;
  private shown: IdleClock["warning"];

  constructor(folder: string, token: string) {
    this.startupFile = join(folder, `${token}.startup.py`);
    this.warningFile = join(folder, `${token}.warning`);
  }

  get mounts(): Mount[] {
    return [this.startupFile, this.warningFile].map((path) => ({
      source: path,
      target: path,
      readOnly: true,
    }));
  }

  /** Makes the files, and returns what has kernels use them. The user's own PYTHONSTARTUP still runs. */
  prepare(env: Record<string, string>): EnvChanges {
    for (const [path, text] of [
      [this.startupFile, STARTUP],
      [this.warningFile, ""],
    ] as const) {
      writeFileSync(path, text);
      chmodSync(path, 0o644);
    }
    return {
      PYTHONSTARTUP: this.startupFile,
      HOTDESK_PYTHONSTARTUP: env.HOTDESK_WARNING_FILE ? env.HOTDESK_PYTHONSTARTUP : env.PYTHONSTARTUP,
      HOTDESK_WARNING_FILE: this.warningFile,
    };
  }

  /** True if a new warning has gone to the kernels. `server` has the terminals, if it is Jupyter's. */
  show(
    warning: IdleClock["warning"],
    jupyter: JupyterActivity | undefined,
    server: Watch | undefined,
  ): boolean {
    if (warning === this.shown) return false;
    this.shown = warning;
    const line = warning ? `hotdesk: ${warning.message}\n` : "";
    // It would otherwise put off, for ever, the very lapse that it tells of.
    const isHeldBack = warning?.reason === "session_idle_timeout" && jupyter?.takesOutputForActivity;
    try {
      if (server && line) writeToTerminals(server.pids(), `\r\n${line}\r`);
      // In place, as a container has the file itself mounted.
      truncateSync(this.warningFile);
      if (!isHeldBack) appendFileSync(this.warningFile, line);
      return line !== "" && !isHeldBack;
    } catch {
      return false; // It has no notebook, or the disk is full. The log and the event tell of it too.
    }
  }

  remove(): void {
    for (const path of [this.startupFile, this.warningFile]) rmSync(path, { force: true });
  }
}
