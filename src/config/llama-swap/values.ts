import { isMapping, type Mapping } from "../source.js";

export const mappingOf = (value: unknown): Mapping => (isMapping(value) ? value : {});

export const at = (value: unknown, ...path: string[]): unknown =>
  path.reduce(
    (inner, key) => (Object.hasOwn(mappingOf(inner), key) ? mappingOf(inner)[key] : undefined),
    value,
  );

export const textsOf = (value: unknown): string[] =>
  [value].flat().filter((item) => typeof item === "string");

export const flagOf = (value: unknown, otherwise: boolean): boolean =>
  value === undefined ? otherwise : /^(true|yes|on|y)$/i.test(`${value}`);
