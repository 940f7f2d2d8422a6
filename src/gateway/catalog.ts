import type { Daemon } from "../daemon/daemon.js";
import type { Recipe } from "../engines/recipe.js";

const STARTED_AT = new Date(performance.timeOrigin);

/** OpenAI's fields and Anthropic's do not collide, so one answer serves both. */
export function modelRow(daemon: Daemon, { spec, aliases, listing }: Recipe) {
  return {
    id: spec.name,
    object: "model",
    created: Math.floor(STARTED_AT.getTime() / 1000),
    owned_by: "hotdesk",
    type: "model",
    display_name: listing.title ?? spec.name,
    created_at: STARTED_AT.toISOString(),
    aliases,
    status: { value: daemon.reception.openDoor(spec.name) ? "loaded" : "unloaded" },
    ...(listing.title !== null && { name: listing.title }),
    ...(listing.description !== null && { description: listing.description }),
    meta: { llamaswap: { ...listing.metadata, type: "model", ...(aliases.length > 0 && { aliases }) } },
  };
}

export function modelList(daemon: Daemon) {
  const data = daemon.recipes.flatMap((recipe) => {
    const { listing, aliases, spec } = recipe;
    const row = modelRow(daemon, recipe);
    const meta = { llamaswap: { ...listing.metadata, type: "alias", modelID: spec.name } };
    const more = listing.listsAliases
      ? aliases.filter((id) => id !== spec.name).map((id) => ({ ...row, id, meta }))
      : [];
    return listing.unlisted ? [] : [row, ...more];
  });
  return {
    object: "list",
    data,
    has_more: false,
    first_id: data[0]?.id ?? null,
    last_id: data.at(-1)?.id ?? null,
  };
}
