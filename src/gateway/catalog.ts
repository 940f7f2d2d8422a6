import type { Daemon } from "../daemon/daemon.js";
import type { Recipe } from "../engines/recipe.js";

const STARTED_AT = new Date(performance.timeOrigin);

/** A model as clients see it, on whichever host it is. */
export interface CatalogEntry extends Pick<Recipe, "aliases" | "listing"> {
  name: string;
  isLoaded: boolean;
}

/** One entry for each name, this host's first. A model counts as loaded if any host has it loaded. */
export function catalogOf(daemon: Daemon, others: CatalogEntry[] = []): CatalogEntry[] {
  const own = daemon.recipes.map(({ spec: { name }, aliases, listing }) => {
    const isLoaded = daemon.backends.findOpen(name) !== undefined;
    return { name, aliases, listing, isLoaded };
  });
  const byName = new Map<string, CatalogEntry>();
  for (const entry of [...own, ...others]) {
    const first = byName.get(entry.name) ?? entry;
    byName.set(first.name, { ...first, isLoaded: first.isLoaded || entry.isLoaded });
  }
  return [...byName.values()];
}

export const isCalled = (
  { name, aliases }: Pick<CatalogEntry, "name" | "aliases">,
  called: string,
): boolean => name === called || aliases.includes(called);

/** OpenAI's fields and Anthropic's do not collide, so one answer serves both. */
export function modelRow({ name, aliases, listing, isLoaded }: CatalogEntry) {
  return {
    id: name,
    object: "model",
    created: Math.floor(STARTED_AT.getTime() / 1000),
    owned_by: "hotdesk",
    type: "model",
    display_name: listing.title ?? name,
    created_at: STARTED_AT.toISOString(),
    aliases,
    status: { value: isLoaded ? "loaded" : "unloaded" },
    ...(listing.title !== null && { name: listing.title }),
    ...(listing.description !== null && { description: listing.description }),
    meta: { llamaswap: { ...listing.metadata, type: "model", ...(aliases.length > 0 && { aliases }) } },
  };
}

export function modelList(entries: CatalogEntry[]) {
  const data = entries.flatMap((entry) => {
    const { listing, aliases, name } = entry;
    if (listing.unlisted) return [];
    const row = modelRow(entry);
    const meta = { llamaswap: { ...listing.metadata, type: "alias", modelID: name } };
    const ids = listing.listsAliases ? aliases.filter((id) => id !== name) : [];
    return [row, ...ids.map((id) => ({ ...row, id, meta }))];
  });
  const [first, last] = [data[0], data.at(-1)];
  return { object: "list", data, has_more: false, first_id: first?.id ?? null, last_id: last?.id ?? null };
}
