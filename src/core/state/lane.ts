import type { Waiter } from "./workload.js";

/** The waiters of one lane, as a binary heap by ID. Removing one from a sorted list of 100,000 would move all the rest. */
export class Lane {
  private readonly heap: Waiter[] = [];
  private readonly positions = new Map<Waiter, number>();

  /** The waiter with the lowest ID. */
  get head(): Waiter | undefined {
    return this.heap[0];
  }

  add(waiter: Waiter): void {
    this.settle(waiter, this.heap.length);
  }

  remove(waiter: Waiter): void {
    const position = this.positions.get(waiter) as number;
    const last = this.heap.pop() as Waiter;
    this.positions.delete(waiter);
    if (last !== waiter) this.settle(last, position);
  }

  /** Puts the waiter into a free position, after moving that up or down to where the waiter belongs. */
  private settle(waiter: Waiter, free: number): void {
    const { heap } = this;
    const idAt = (position: number) => heap[position]?.id ?? Infinity;
    for (;;) {
      const [parent, left] = [(free - 1) >> 1, 2 * free + 1];
      const child = idAt(left + 1) < idAt(left) ? left + 1 : left;
      const next = free > 0 && idAt(parent) > waiter.id ? parent : idAt(child) < waiter.id ? child : free;
      if (next === free) break;
      this.put(heap[next] as Waiter, free);
      free = next;
    }
    this.put(waiter, free);
  }

  private put(waiter: Waiter, position: number): void {
    this.heap[position] = waiter;
    this.positions.set(waiter, position);
  }
}
