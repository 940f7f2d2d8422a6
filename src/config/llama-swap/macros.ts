/** llama-swap's `${name}` macros. */
import { isMapping } from "../source.js";
import { mappingOf } from "./values.js";

const RESERVED = ["PORT", "MODEL_ID", "PID"];
const MAX_TEXT = 2 ** 20;

type MacroValue = string | number | boolean;

/** Prints a value as Go does: `1.0` is 1, and `0.00001` is 1e-05. */
function textOf(value: MacroValue): string {
  const isTiny = typeof value === "number" && value !== 0 && Math.abs(value) < 1e-4;
  return isTiny ? value.toExponential().replace(/e-(\d)$/, "e-0$1") : `${value}`;
}

export class Macros {
  /** `values` are in the order of their first definition. */
  private constructor(private readonly values: ReadonlyMap<string, MacroValue>) {}

  static readonly none = new Macros(new Map());

  /** Adds macros. A macro that is defined again keeps its earlier place. */
  with(definitions: unknown, onError: (name: string, message: string) => void): Macros {
    const values = new Map(this.values);
    for (const [name, value] of Object.entries(mappingOf(definitions))) {
      if (RESERVED.includes(name)) onError(name, "That name is taken. Choose another.");
      else if (!/^[\w-]{1,63}$/.test(name)) onError(name, "A macro's name is letters, digits, _ and -.");
      else if (typeof value === "object") onError(name, "A macro is text, a number, true or false.");
      else if (`${value}`.includes(`\${${name}}`)) onError(name, "A macro cannot use itself.");
      else values.set(name, value as MacroValue);
    }
    return new Macros(values);
  }

  forModel(name: string): Macros {
    return new Macros(new Map([["MODEL_ID", name], ...this.values]));
  }

  /** Expands the last macro first, so each can use only earlier ones. A value that is just a macro takes its type. */
  expand(text: string): MacroValue {
    let expanded = text;
    for (const [name, value] of [...this.values].reverse()) {
      if (expanded === `\${${name}}` && typeof value !== "string") return value;
      // Past the bound, macros stay unexpanded and are reported as unknown.
      if (expanded.length < MAX_TEXT) expanded = expanded.replaceAll(`\${${name}}`, () => textOf(value));
    }
    return expanded;
  }

  expandText(text: string): string {
    return textOf(this.expand(text));
  }
}

/** `value` with each text in it changed, at any depth. */
export function mapTexts(value: unknown, change: (text: string) => unknown): unknown {
  if (typeof value === "string") return change(value);
  if (Array.isArray(value)) return value.map((item) => mapTexts(item, change));
  if (!isMapping(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, inner]) => [key, mapTexts(inner, change)]));
}

export const unknownMacroIn = (text: string): string | undefined =>
  [...text.matchAll(/\$\{([\w-]+)\}/g)].find(([, name = ""]) => !RESERVED.includes(name))?.[0];
