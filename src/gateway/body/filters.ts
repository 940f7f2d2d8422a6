import type { Filters } from "../../engines/recipe.js";
import { Body } from "./body.js";
import { membersOf } from "./json-members.js";

/** A copy of `value` with the member at that path replaced, or removed if `change` is undefined. */
function changedAt(value: unknown, [key, ...rest]: string[], change: unknown): unknown {
  if (key === undefined) return change;
  if (Array.isArray(value)) {
    const changed = value.map((item, nth) => (`${nth}` === key ? changedAt(item, rest, change) : item));
    return changed.filter((item) => item !== undefined);
  }
  const isObject = typeof value === "object" && value !== null;
  if (!isObject && change === undefined) return value;
  const entries = new Map(isObject ? Object.entries(value) : []);
  return Object.fromEntries(entries.set(key, changedAt(entries.get(key), rest, change)));
}

/** `body` is valid JSON, and `name` is what the request called the model. */
export function filtered(body: Body, { strip, set, setByName }: Filters, name: string): Body {
  const members = new Map(membersOf(body).map(({ key, span }) => [key, body.slice(...span)]));
  const changes = [
    ...strip.map((path) => [path, undefined] as const),
    ...Object.entries(set),
    ...Object.entries(setByName.get(name) ?? {}),
  ];
  for (const [path, change] of changes) {
    const [key = "", ...below] = path.split(".");
    if (key === "model") continue;
    const earlier = below.length > 0 && members.has(key) ? JSON.parse(`${members.get(key)}`) : undefined;
    const value = changedAt(earlier, below, change);
    if (value === undefined) members.delete(key);
    else members.set(key, Buffer.from(JSON.stringify(value)));
  }
  const pieces = [...members].flatMap(([key, value], nth) => [
    Buffer.from(`${nth > 0 ? "," : ""}${JSON.stringify(key)}:`),
    value,
  ]);
  return new Body([Buffer.concat([Buffer.from("{"), ...pieces, Buffer.from("}")])]);
}
