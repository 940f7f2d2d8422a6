/** CUDA's driver API, which comes with the driver: no toolkit is needed. Never load it in the daemon. */
import { canLoad, type Library, loadLibrary } from "../native.js";
import { CUDA, CUDA_HEADER } from "./cuda-header.js";
import { placesOf } from "./libraries.js";

type CudaCall = keyof typeof CUDA_HEADER.calls;

export class CudaError extends Error {
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

export class Cuda {
  private readonly library: Library<CudaCall>;

  constructor() {
    const file = placesOf("libcuda.so.1").find(canLoad);
    if (!file) throw new Error("libcuda.so.1 cannot be loaded. It is a part of NVIDIA's driver");
    this.library = loadLibrary(file, CUDA_HEADER, CUDA.CUDA_ERROR_NOT_FOUND);
  }

  has(call: CudaCall): boolean {
    return this.library.has(call);
  }

  call(call: CudaCall, ...args: unknown[]): void {
    const status = this.library[call](...args);
    if (status === CUDA.CUDA_SUCCESS) return;
    const name = [null];
    this.library.cuGetErrorName(status, name);
    throw new CudaError(`${call} failed with ${name[0] ?? "an unknown error"} (${status})`, status);
  }

  /** For a call whose first parameter receives its result. */
  get<T = number>(call: CudaCall, ...args: unknown[]): T {
    const out = [null];
    this.call(call, out, ...args);
    return out[0] as T;
  }
}
