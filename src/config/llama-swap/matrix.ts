/** llama-swap's `matrix`: expressions for the combinations of models that may run together. */
import { UnitError } from "../units.js";

const MAX_COMBINATIONS = 10_000;

type Combinations = string[][];

function bounded(count: number): void {
  if (count > MAX_COMBINATIONS)
    throw new UnitError(
      `It makes more than ${MAX_COMBINATIONS} combinations. Leave it out: hotdesk runs together whichever models fit.`,
    );
}

/** `a & b` is both, `a | b` is either, `&` binds tighter, and `+name` is another set. */
export function combinationsOf(
  set: string,
  expressionOf: (set: string) => string | undefined,
  modelOf: (name: string) => string | undefined,
  within: string[] = [],
): Combinations {
  const expression = expressionOf(set);
  if (expression === undefined) throw new UnitError(`There is no set "${set}".`);
  if (within.includes(set)) throw new UnitError(`The set "${set}" refers to itself.`);
  const tokens = expression.match(/[\w.-]+|\S/g) ?? [];
  const take = (token: string) => tokens[0] === token && tokens.shift() !== undefined;
  const refuse = (): never => {
    const found = tokens[0] === undefined ? "ends too soon" : `has a stray "${tokens[0]}"`;
    throw new UnitError(
      `"${expression}" ${found}. Write it like (a | b) & c, with a var for a name that has : or /.`,
    );
  };

  function either(): Combinations {
    let all = both();
    while (take("|")) all = [...all, ...both()];
    bounded(all.length);
    return all;
  }
  function both(): Combinations {
    let all = one();
    while (take("&")) {
      const right = one();
      bounded(all.length * right.length);
      all = all.flatMap((left) => right.map((other) => [...new Set([...left, ...other])]));
    }
    return all;
  }
  function one(): Combinations {
    if (take("(")) {
      const inner = either();
      return take(")") ? inner : refuse();
    }
    const isSet = take("+");
    const name = (/^[\w.-]/.test(tokens[0] ?? "") && tokens.shift()) || refuse();
    if (isSet) return combinationsOf(name, expressionOf, modelOf, [...within, set]);
    const model = modelOf(name);
    if (model === undefined) throw new UnitError(`"${name}" is neither a var nor a model.`);
    return [[model]];
  }

  const all = either();
  return tokens.length > 0 ? refuse() : all;
}
