/** Reads the activity of one session or reservation. The core judges whether it is in use. */

import { clamp } from "../../common/numbers.js";
import type { SessionActivity } from "../../core/index.js";
import { INPUT_GRAIN_MS, type Run, type Watch } from "../../drivers/driver.js";
import type { Notebook } from "../../engines/jupyter.js";
import type { JupyterActivity } from "../../engines/jupyter-activity.js";
import { nowMs } from "../../system/time.js";

export class SessionActivityReader {
  private input = { stampMs: 0, untilMs: -Infinity };
  jupyter: JupyterActivity | undefined;

  /** `run` is set if hotdesk started the command. Only then does terminal input count. */
  async read(
    processes: Watch | undefined,
    run: Run | undefined,
    notebook: Notebook | null,
  ): Promise<SessionActivity> {
    const cpuMs = processes?.usage()?.cpuMs ?? null;
    const inputAtMs = run ? this.lastInputMs(run) : null;
    if (!notebook) return { cpuMs, workAtMs: inputAtMs, unknown: false };
    if (!run) return { cpuMs, workAtMs: null, unknown: true };
    // Only a notebook needs all of undici, which is slow to load.
    const { JupyterActivity } = await import("../../engines/jupyter-activity.js");
    this.jupyter ??= new JupyterActivity(notebook, () => run.ownsPort(new URL(notebook.origin)));
    const hasWorked = await this.jupyter.poll();
    return { cpuMs, workAtMs: hasWorked ? nowMs() : inputAtMs, unknown: hasWorked === undefined };
  }

  /** A terminal's timestamp is coarse, so input is assumed to have lasted to the end of that interval. */
  private lastInputMs(processes: Watch): number {
    const stampMs = processes.inputAtMs() ?? this.input.stampMs;
    if (stampMs !== this.input.stampMs) {
      const grainEndMs = (Math.floor(stampMs / INPUT_GRAIN_MS) + 1) * INPUT_GRAIN_MS;
      this.input = { stampMs, untilMs: nowMs() + clamp(grainEndMs - Date.now(), 0, INPUT_GRAIN_MS) };
    }
    return Math.min(nowMs(), this.input.untilMs);
  }
}
