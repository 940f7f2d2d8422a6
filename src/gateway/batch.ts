/**
 * Runs the same step of many requests together, once the event loop has read every socket that was ready. The step's code then
 * stays in the processor's caches, and the process at the other end is woken once for a run of writes and not for each.
 * Nothing waits for a batch to fill: a request that is alone is a batch of one.
 */

/** Holds at most one step for each open request. */
let batch: (() => void)[] = [];

/** `step` must not throw. A `setImmediate` for each step would gain nothing, as Node empties its task queues between them. */
export function inNextBatch(step: () => void): void {
  if (batch.push(step) === 1) setImmediate(runBatch);
}

function runBatch(): void {
  const steps = batch;
  batch = [];
  for (const step of steps) step();
}
