/** Long reads and clean-ups are done in slices, between which the event loop serves the requests to models. */

import { setImmediate, setTimeout } from "node:timers/promises";
import { groupedBy } from "../common/groups.js";

/** How long such work may keep the event loop at a time. */
const SLICE_MS = 4;
/** So many rows take a few milliseconds to read or to delete. */
export const PAGE = 100;
/** Long enough for a request to pass through the daemon and its model, even on a busy machine. */
export const REST_MS = 8;
/** A step that cannot be sliced takes some milliseconds with more items than this. */
const MANY = 1000;

/** The latest rest, which all sliced work waits for. */
let rest: Promise<void> | undefined;

/**
 * Call between two long steps. A request needs several turns of the event loop, with waits between them, so after only
 * one turn it would be held up by both steps.
 */
export function letRequestsFinish(): Promise<void> {
  rest = setTimeout(REST_MS);
  return rest;
}

/** Like `letRequestsFinish`, before a step that is long only if it has many items. */
export const pauseIfMany = ({ length }: { length: number }): Promise<void> | undefined =>
  length > MANY ? letRequestsFinish() : undefined;

/** Yields the items, and lets the event loop run whenever making and using them has taken a slice. */
export async function* inSlices<T>(items: Iterable<T>): AsyncGenerator<T> {
  let sliceEndMs = performance.now() + SLICE_MS;
  for (const item of items) {
    yield item;
    const overMs = performance.now() - sliceEndMs;
    if (overMs < 0) continue;
    await (overMs > SLICE_MS ? letRequestsFinish() : setImmediate());
    await rest;
    sliceEndMs = performance.now() + SLICE_MS;
  }
}

export function* pagesOf<T>(items: readonly T[]): Generator<T[]> {
  for (let at = 0; at < items.length; at += PAGE) yield items.slice(at, at + PAGE);
}

export async function forEachInSlices<T>(items: readonly T[], use: (item: T) => void): Promise<void> {
  for await (const page of inSlices(pagesOf(items))) for (const item of page) use(item);
}

/** Joins what `convert` makes of each page of the items. */
export async function mapPages<T, U>(items: readonly T[], convert: (page: T[]) => U[]): Promise<U[]> {
  const converted: U[] = [];
  for await (const page of inSlices(pagesOf(items))) converted.push(...convert(page));
  return converted;
}

/** Like `groupedBy`, for very many things. */
export async function groupedInSlices<T>(things: T[], keyOf: (thing: T) => unknown): Promise<[T, ...T[]][]> {
  const groupsOfPages = await mapPages(things, (page) => groupedBy(page, keyOf));
  return groupedBy(groupsOfPages, ([first]) => keyOf(first)).map((groups) => groups.flat() as [T, ...T[]]);
}
