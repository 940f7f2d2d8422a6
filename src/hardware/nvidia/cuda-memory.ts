/** Holds memory on a card, filled so that any change to it shows. */
import { randomBytes } from "node:crypto";
import { allocate } from "../native.js";
import { Cuda } from "./cuda.js";
import { UUID } from "./cuda-header.js";

const MIB = 2 ** 20;
/** Each MiB is set to one byte on the card, and begins with this many random ones from the host. */
const RANDOM_BYTES = 4096;

export class CudaMemory {
  readonly deviceCount: number;
  /** The first visible device's UUID, as 32 hexadecimal digits. */
  readonly uuidDigits: string;
  private readonly cuda = new Cuda();
  private readonly address: bigint;
  private readonly random: Buffer;

  constructor(readonly mib: number) {
    const { cuda } = this;
    cuda.call("cuInit", 0);
    this.deviceCount = cuda.get("cuDeviceGetCount");
    const device = cuda.get("cuDeviceGet", 0);
    const uuid = allocate(UUID);
    // Only the newer call tells a MIG slice from its card.
    cuda.call(cuda.has("cuDeviceGetUuid_v2") ? "cuDeviceGetUuid_v2" : "cuDeviceGetUuid", uuid, device);
    this.uuidDigits = uuid.toString("hex");
    cuda.call("cuCtxSetCurrent", cuda.get("cuDevicePrimaryCtxRetain", device));
    this.address = BigInt(cuda.get("cuMemAlloc_v2", mib * MIB));
    this.random = randomBytes(mib * RANDOM_BYTES);
    for (let nth = 0; nth < mib; nth++) {
      cuda.call("cuMemsetD8_v2", this.addressOf(nth), fillOf(nth), MIB);
      cuda.call("cuMemcpyHtoD_v2", this.addressOf(nth), this.randomOf(nth), RANDOM_BYTES);
    }
    cuda.call("cuCtxSynchronize");
  }

  /** Reads the memory back, and counts the MiB that differ from what was written. */
  changedMib(): number {
    const [found, expected] = [Buffer.alloc(MIB), Buffer.alloc(MIB)];
    let changed = 0;
    for (let nth = 0; nth < this.mib; nth++) {
      this.cuda.call("cuMemcpyDtoH_v2", found, this.addressOf(nth), MIB);
      this.randomOf(nth).copy(expected.fill(fillOf(nth)));
      if (!found.equals(expected)) changed += 1;
    }
    return changed;
  }

  private addressOf(nth: number): bigint {
    return this.address + BigInt(nth * MIB);
  }

  private randomOf(nth: number): Buffer {
    return this.random.subarray(nth * RANDOM_BYTES, (nth + 1) * RANDOM_BYTES);
  }
}

/** Never zero, which is what lost memory is likely to read as. */
const fillOf = (nth: number): number => 1 + (nth % 255);
