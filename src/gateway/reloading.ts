/** Keeps a request from making its engine load another model, or the same one at another size, outside its lease. */
import { fail } from "../common/problem.js";
import type { Reloading } from "../engines/engine.js";
import type { Recipe } from "../engines/recipe.js";
import type { Body } from "./body.js";
import { membersOf } from "./json-members.js";
import { modelFieldOf } from "./model-field.js";

/** Go, in which Ollama is written, matches keys by Unicode case folding, and reads every duplicate. */
const [MODEL, OPTIONS] = [/^model$/iu, /^options$/iu];
/** Each is copied when it is changed, and no client sends more than one of either. */
const MAX_MEMBERS = 8;

/** `body` as the engine may have it. Options that would reload it are left out, so such a client still gets its answer. */
export function withoutReloads(
  recipe: Recipe,
  route: string,
  body: Body,
  contentType: string | undefined,
): Body {
  const reloading = recipe.engine?.reloading;
  // With no `model`, a `cmd` is leased as a server of any model.
  if (!reloading?.routes.test(route) || recipe.model === null) return body;
  const served = recipe.useModelName ?? recipe.model;
  const check = (name: unknown) => checkModel(name, served, recipe, reloading);
  // Ollama reads JSON whatever the Content-Type says.
  if (!opensObject(body)) {
    const { model, renamed } = modelFieldOf(body, contentType);
    check(model);
    return model === undefined || model === served ? body : renamed(served);
  }
  let result = body;
  for (const { key, span, value } of guardedMembers(body).reverse()) {
    if (MODEL.test(key)) {
      check(value);
      if (value !== served) result = result.spliced(span, JSON.stringify(served));
    } else if (reloading.options.some((option) => Object.hasOwn(value ?? {}, option))) {
      const kept = Object.entries(value).filter(([option]) => !reloading.options.includes(option));
      result = result.spliced(span, JSON.stringify(Object.fromEntries(kept)));
    }
  }
  return result;
}

function opensObject(body: Body): boolean {
  let at = 0;
  while ((body.at(at) ?? 0xff) <= 0x20) at++;
  return body.at(at) === 0x7b;
}

function guardedMembers(body: Body) {
  try {
    const members = membersOf(body).filter(({ key }) => MODEL.test(key) || OPTIONS.test(key));
    if (members.length <= MAX_MEMBERS)
      return members.map(({ key, span }) => ({
        key,
        span,
        value: JSON.parse(body.toString("utf8", ...span)),
      }));
  } catch {
    // It is refused below: Ollama would act on the part of it that is valid.
  }
  return fail("invalid_request", "The body is not valid JSON, or repeats its keys.", "Send one JSON object.");
}

function checkModel(
  name: unknown,
  served: string,
  { spec, aliases }: Recipe,
  { isSameModel }: Reloading,
): void {
  if (name === undefined) return;
  if (typeof name === "string" && [served, spec.name, ...aliases].some((own) => isSameModel(own, name)))
    return;
  fail(
    "invalid_request",
    `The request names another model than ${served}, which is all that ${spec.name} has a lease for.`,
    "Add that model to the config, and send the request to it.",
  );
}
