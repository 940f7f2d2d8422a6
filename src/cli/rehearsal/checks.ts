/** The rehearsal on one card. No return code is trusted: each step has to show in the daemon's own readings. */
import type { GpuJson, StatusJson } from "../../api/answers.js";
import { HotdeskError } from "../../client/errors.js";
import type { Transport } from "../../client/transport.js";
import { formatMib, plural } from "../../common/format.js";
import { sum } from "../../common/numbers.js";
import { messageOf } from "../../common/problem.js";
import { MAX_CHECK_MESSAGE, REHEARSAL_CHECKS, type RehearsalCheck } from "../../common/rehearsal.js";
import { nowMs, pollUntil } from "../../system/time.js";
import { LEASE_MIB, RehearsalJob, SIZE_MIB } from "./job.js";

/** The time that the daemon, too, gives a driver to free memory. */
const SETTLE_MS = 10_000;
/** The least change in use that counts. A desktop on the same card also changes the use a little. */
const THRESHOLD_MIB = 0.75 * SIZE_MIB;

type CheckOutcome = Pick<RehearsalCheck, "result" | "message">;
const passed = (message: string): CheckOutcome => ({ result: "passed", message });
const failed = (message: string): CheckOutcome => ({ result: "failed", message });
const skipped = (message: string): CheckOutcome => ({ result: "skipped", message });
export const unsupported = (message: string): CheckOutcome => ({ result: "unsupported", message });

export const allChecks = (outcome: CheckOutcome): RehearsalCheck[] =>
  REHEARSAL_CHECKS.map((name) => ({ name, ...outcome, took_ms: null }));

interface CardUsage {
  /** The card's used memory, less the known use of other workloads. */
  usedMib: number;
  /** The job's memory as the card lists it by process, and as the daemon counts it. */
  listedMib: number | null;
  countedMib: number | null;
}

class UnreadableCard extends Error {}

export class CardRehearsal {
  private job: RehearsalJob | undefined;
  private before: CardUsage = { usedMib: 0, listedMib: null, countedMib: null };
  private onCard = this.before;
  private cannotCheckpoint: string | undefined;

  constructor(
    private readonly daemon: Transport,
    private readonly gpu: GpuJson,
    isWsl: boolean,
    private readonly interruption: AbortSignal,
  ) {
    this.cannotCheckpoint = obstacleTo(gpu, isWsl);
  }

  async run(): Promise<RehearsalCheck[]> {
    const checks = allChecks(skipped("An earlier check has failed."));
    const stopJob = () => this.job?.stop(this.daemon).catch(() => undefined);
    this.interruption.addEventListener("abort", stopJob);
    try {
      this.before = await this.read();
      for (const check of checks) {
        const startMs = nowMs();
        const { result, message } = await this[check.name]().catch((error) => {
          if (error instanceof HotdeskError) throw error;
          return failed(`${messageOf(error).replace(/\.$/, "")}.`);
        });
        this.interruption.throwIfAborted();
        // A job that someone stopped says nothing of the card, and must not be stored as its failure.
        if (result === "failed" && (await this.job?.wasStoppedByAnother(this.daemon)))
          return allChecks(skipped("Its job was stopped before it had finished."));
        const took_ms = result === "unsupported" ? null : nowMs() - startMs;
        Object.assign(check, { result, message: message.slice(0, MAX_CHECK_MESSAGE), took_ms });
        if (result === "failed") break;
      }
      return checks;
    } catch (error) {
      // A driver that was out of order before the rehearsal must not replace the card's last result.
      if (error instanceof UnreadableCard) return allChecks(skipped("The GPU cannot be read."));
      if (this.job || !(error instanceof HotdeskError)) throw error;
      return allChecks(skipped(describeRefusal(error)));
    } finally {
      this.interruption.removeEventListener("abort", stopJob);
      await stopJob();
    }
  }

  private async placement(): Promise<CheckOutcome> {
    this.job = await RehearsalJob.start(this.daemon, this.gpu.uuid);
    this.interruption.throwIfAborted();
    const { deviceCount, uuidDigits } = await this.job.take("allocate");
    if (deviceCount !== 1) return failed(`A job with a lease on one GPU saw ${plural(deviceCount, "GPU")}.`);
    // Before driver 470, a slice's UUID was its card's with two numbers after it.
    return this.gpu.uuid.replaceAll("-", "").toLowerCase().includes(uuidDigits)
      ? passed(`A job took ${formatMib(SIZE_MIB)} on the GPU that it was given, and saw no other.`)
      : failed("A job ran on a different GPU than the one that it was given.");
  }

  private async attribution(): Promise<CheckOutcome> {
    const hasRisen = ({ usedMib }: CardUsage) => usedMib - this.before.usedMib >= THRESHOLD_MIB;
    const isListed = ({ listedMib }: CardUsage) => (listedMib ?? 0) >= SIZE_MIB;
    const isEstimated = (reading: CardUsage) =>
      reading.listedMib === null &&
      hasRisen(reading) &&
      (this.gpu.unified || (reading.countedMib ?? 0) >= THRESHOLD_MIB);
    // A reading from the middle of the allocation may show the memory, and not yet the process.
    await this.readUntil((reading) => isListed(reading) || isEstimated(reading));
    this.onCard = await this.readUntil(isListed, 1500);
    const { listedMib, countedMib, usedMib } = this.onCard;
    if (isListed(this.onCard)) return passed(`The driver reports ${formatMib(listedMib ?? 0)} for the job.`);
    const rise = formatMib(Math.max(0, usedMib - this.before.usedMib));
    return isEstimated(this.onCard)
      ? unsupported(
          `The driver does not report memory use by process, as happens on WSL or in a container. The GPU's use rose by ${rise}, so hotdesk relies on an estimate.`,
        )
      : failed(
          `The GPU's use rose by ${rise}, of which hotdesk attributed ${formatMib(countedMib ?? 0)} to the job.`,
        );
  }

  private async checkpoint(): Promise<CheckOutcome> {
    const refusal = this.cannotCheckpoint ? undefined : (await this.job?.take("checkpoint"))?.unsupported;
    if (refusal) this.cannotCheckpoint = `${refusal.charAt(0).toUpperCase()}${refusal.slice(1)}.`;
    if (this.cannotCheckpoint) return unsupported(this.cannotCheckpoint);
    const reading = await this.readUntil(this.hasLeft);
    const freed = formatMib(this.freedMib(reading));
    if (this.hasLeft(reading)) return passed(`The driver moved ${freed} off the GPU.`);
    return failed(`The driver reported a checkpoint, but only ${freed} left the GPU.`);
  }

  private async restore(): Promise<CheckOutcome> {
    if (this.cannotCheckpoint) return unsupported("There is no checkpoint to restore.");
    await this.job?.take("restore");
    const { changedMib } = (await this.job?.take("compare")) ?? {};
    if (changedMib !== 0) return failed(`${changedMib} of the ${SIZE_MIB} MiB came back changed.`);
    this.onCard = await this.readUntil((reading) => !this.hasLeft(reading));
    return this.onCard.usedMib - this.before.usedMib >= THRESHOLD_MIB ||
      (this.onCard.listedMib ?? 0) >= SIZE_MIB
      ? passed(`All ${formatMib(SIZE_MIB)} came back unchanged.`)
      : failed("The memory is unchanged, but the driver does not report it as back on the GPU.");
  }

  private async release(): Promise<CheckOutcome> {
    await this.job?.stop(this.daemon);
    const reading = await this.readUntil(this.hasLeft);
    return this.hasLeft(reading)
      ? passed(`After a stop, ${formatMib(this.freedMib(reading))} was freed.`)
      : failed(`After a stop, only ${formatMib(this.freedMib(reading))} was freed.`);
  }

  private freedMib({ usedMib }: CardUsage): number {
    return Math.max(0, this.onCard.usedMib - usedMib);
  }

  private readonly hasLeft = (reading: CardUsage): boolean =>
    this.freedMib(reading) >= THRESHOLD_MIB && (reading.listedMib ?? 0) < SIZE_MIB;

  private async read(): Promise<CardUsage> {
    this.interruption.throwIfAborted();
    const { gpus, gpu_errors } = await this.daemon.get<StatusJson>("/status?max_queued=0&fresh=true");
    const gpu = gpus.find(({ uuid }) => uuid === this.gpu.uuid);
    if (!gpu || gpu.used_mib === null)
      throw new UnreadableCard(`The GPU cannot be read. ${gpu_errors.join(" ")}`.trim());
    const own = gpu.holders.find(({ id }) => id === this.job?.id);
    const othersMib = sum(gpu.holders, (holder) => (holder === own ? 0 : (holder.listed_mib ?? 0)));
    return {
      usedMib: gpu.used_mib - othersMib,
      listedMib: own?.listed_mib ?? null,
      countedMib: own?.used_mib ?? null,
    };
  }

  /** Resolves to the last reading, whether or not it is the one that was waited for. */
  private async readUntil(isDone: (usage: CardUsage) => boolean, timeoutMs = SETTLE_MS) {
    let last = this.before;
    const readAgain = async () => {
      last = await this.read();
      return isDone(last);
    };
    await pollUntil(readAgain, { timeoutMs });
    return last;
  }
}

/** The daemon's words for a lack of room name other people's work and the card's UUID, which have no place in a bug report. */
function describeRefusal({ code, detail }: HotdeskError): string {
  const needs = `It needs ${formatMib(LEASE_MIB.vram)} of GPU memory and ${formatMib(LEASE_MIB.memory)} of host memory`;
  if (code === "gpu_lease_conflict")
    return `${needs} that nothing else is using or waiting for, or the whole GPU in exclusive compute mode. See \`hotdesk status\`, and try again later.`;
  if (code === "never_fits")
    return `${needs}, which is more than \`budget.memory\` or \`gpus.modelRoom\` leaves to a job.`;
  return `${detail.message} ${detail.hint ?? ""}`.trim();
}

/** Why a checkpoint cannot work on this card, if that is known. To try one under MPS could take other people's work down. */
function obstacleTo({ slice, mps, unified }: GpuJson, isWsl: boolean): string | undefined {
  if (slice !== null) return "The driver cannot checkpoint on a MIG slice.";
  if (mps) return "The driver cannot checkpoint under MPS.";
  if (unified) return "This GPU's memory is the host's, so a checkpoint would free nothing.";
  return isWsl ? "The driver is not known to checkpoint on WSL, so it was not tried." : undefined;
}
