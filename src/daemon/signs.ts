/** Reads the signs of a person's work in one session or reservation. The core judges them. */

import type { Signs } from "../core/hardware.js";
import { clamp } from "../core/numbers.js";
import { INPUT_GRAIN_MS, type Watch } from "../drivers/driver.js";
import type { Notebook } from "../engines/jupyter.js";
import { JupyterActivity } from "../engines/jupyter-activity.js";
import { nowMs } from "../system/time.js";

export class SignReader {
  private input = { stampMs: 0, untilMs: -Infinity };
  jupyter: JupyterActivity | undefined;

  /** Input counts only in the terminal of what hotdesk started. */
  async read(processes: Watch | undefined, isOwn: boolean, notebook: Notebook | null): Promise<Signs> {
    const cpuMs = processes?.usage()?.cpuMs ?? null;
    const inputAtMs = processes && isOwn ? this.lastInputMs(processes) : null;
    if (!notebook) return { cpuMs, workAtMs: inputAtMs, unknown: false };
    this.jupyter ??= new JupyterActivity(notebook);
    const hasWorked = await this.jupyter.poll();
    return { cpuMs, workAtMs: hasWorked ? nowMs() : inputAtMs, unknown: hasWorked === undefined };
  }

  /** Input may have gone on to the end of the stamp's grain, and is given the benefit of the doubt. */
  private lastInputMs(processes: Watch): number {
    const stampMs = processes.inputAtMs() ?? this.input.stampMs;
    if (stampMs !== this.input.stampMs) {
      const grainEndMs = (Math.floor(stampMs / INPUT_GRAIN_MS) + 1) * INPUT_GRAIN_MS;
      this.input = { stampMs, untilMs: nowMs() + clamp(grainEndMs - Date.now(), 0, INPUT_GRAIN_MS) };
    }
    return Math.min(nowMs(), this.input.untilMs);
  }
}
