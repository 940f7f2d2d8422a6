/**
 * Shows a session's lapse warning where a notebook's user looks: below the last cell run, and in Jupyter's
 * terminals. Python kernels load our start-up file, which watches a second file for the warning.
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
    return [this.startupFile, this.warningFile].map((source) => ({ source, target: source, readOnly: true }));
  }

  /** Writes the files, and returns the variables that load them. The user's own PYTHONSTARTUP still runs. */
  prepare(env: Record<string, string>): EnvChanges {
    writeFileSync(this.startupFile, STARTUP);
    writeFileSync(this.warningFile, "");
    for (const path of [this.startupFile, this.warningFile]) chmodSync(path, 0o644);
    return {
      PYTHONSTARTUP: this.startupFile,
      HOTDESK_PYTHONSTARTUP: env.HOTDESK_WARNING_FILE ? env.HOTDESK_PYTHONSTARTUP : env.PYTHONSTARTUP,
      HOTDESK_WARNING_FILE: this.warningFile,
    };
  }

  /** Returns whether a new warning went to the kernels. `server` is Jupyter's, whose terminals get it too. */
  show(
    warning: IdleClock["warning"],
    jupyter: JupyterActivity | undefined,
    server: Watch | undefined,
  ): boolean {
    if (warning === this.shown) return false;
    this.shown = warning;
    const line = warning ? `hotdesk: ${warning.message}\n` : "";
    // If Jupyter counts output as activity, the warning would put off the idle timeout for ever.
    const isHeldBack = warning?.reason === "session_idle_timeout" && jupyter?.takesOutputForActivity;
    try {
      if (server && line) writeToTerminals(server.pids(), `\r\n${line}\r`);
      // Truncated in place, as a container has the file itself mounted.
      truncateSync(this.warningFile);
      if (!isHeldBack) appendFileSync(this.warningFile, line);
      return line !== "" && !isHeldBack;
    } catch {
      return false; // The session has no notebook, or the disk is full. The log and the event still warn.
    }
  }

  remove(): void {
    for (const path of [this.startupFile, this.warningFile]) rmSync(path, { force: true });
  }
}
