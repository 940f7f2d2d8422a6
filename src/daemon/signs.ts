/** Reads the signs of a person's work in one session or reservation. The core judges them. */
import type { Signs } from "../core/hardware.js";
import { clamp } from "../core/numbers.js";
import { INPUT_GRAIN_MS, type Watch } from "../drivers/driver.js";
import { type Notebook, readKernels } from "../engines/jupyter.js";
import { nowMs } from "../system/time.js";

export class SignReader {
  private input = { stampMs: 0, untilMs: -Infinity };
  private latestCell = "";

  /** Input counts only in the terminal of what hotdesk started. */
  async read(processes: Watch | undefined, isOwn: boolean, notebook: Notebook | null): Promise<Signs> {
    const cpuMs = processes?.usage()?.cpuMs ?? null;
    if (!notebook)
      return { cpuMs, workAtMs: processes && isOwn ? this.lastInputMs(processes) : null, unknown: false };
    const kernels = await readKernels(notebook);
    const worked = kernels && (kernels.busy || kernels.latest > this.latestCell);
    if (worked) this.latestCell = kernels.latest;
    return { cpuMs, workAtMs: worked ? nowMs() : null, unknown: !kernels };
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
