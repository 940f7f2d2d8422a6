/** Keeps a request from making its engine load another model, or the same one at another size, outside its lease. */
import { fail } from "../../common/problem.js";
import type { Recipe } from "../../engines/recipe.js";
import type { Body, ByteRange } from "./body.js";
import { afterSpace, membersOf } from "./json-members.js";
import { modelFieldOf } from "./model-field.js";

/** Go, in which Ollama is written, matches keys by Unicode case folding, and reads every duplicate. */
const [MODEL, OPTIONS] = [/^model$/iu, /^options$/iu];
/** Each edit copies a member, and no honest client repeats `model` or `options`. */
const MAX_MEMBERS = 8;

/** Removes the options that would reload the engine, so that their sender still gets an answer. */
export function withoutReloads(recipe: Recipe, route: string, body: Body, contentType?: string): Body {
  const reloading = recipe.engine?.reloading;
  // With no `model`, a `cmd` is leased as a server of any model.
  if (!reloading?.routes.test(route) || recipe.model === null) return body;
  const served = recipe.useModelName ?? recipe.model;
  const ownNames = [served, recipe.spec.name, ...recipe.aliases];
  const check = (name: unknown) => {
    if (name === undefined) return;
    if (typeof name === "string" && ownNames.some((own) => reloading.isSameModel(own, name))) return;
    fail(
      "invalid_request",
      `The request names another model than ${served}, which is the only model that ${recipe.spec.name} has a lease for.`,
      "Add that model to the config, and send the request to it.",
    );
  };
  // Ollama reads JSON whatever the Content-Type says.
  if (body.at(afterSpace(body, 0)) !== "{".charCodeAt(0)) {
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

function guardedMembers(body: Body) {
  try {
    const members = membersOf(body).filter(({ key }) => MODEL.test(key) || OPTIONS.test(key));
    const valueAt = (span: ByteRange) => JSON.parse(body.toString("utf8", ...span));
    if (members.length <= MAX_MEMBERS) return members.map((one) => ({ ...one, value: valueAt(one.span) }));
  } catch {
    // Refused below, as Ollama would act on the valid part of the body.
  }
  return fail("invalid_request", "The body is not valid JSON, or repeats its keys.", "Send one JSON object.");
}
