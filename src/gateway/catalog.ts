import type { Daemon } from "../daemon/daemon.js";
import type { Recipe } from "../engines/engine.js";

const STARTED_AT = new Date(performance.timeOrigin);

/** OpenAI's fields and Anthropic's do not collide, so one answer serves both. */
export function modelRow(daemon: Daemon, { spec, aliases }: Recipe) {
  return {
    id: spec.name,
    object: "model",
    created: Math.floor(STARTED_AT.getTime() / 1000),
    owned_by: "hotdesk",
    type: "model",
    display_name: spec.name,
    created_at: STARTED_AT.toISOString(),
    aliases,
    status: { value: daemon.reception.openDoor(spec.name) ? "loaded" : "unloaded" },
  };
}

export function modelList(daemon: Daemon) {
  const data = daemon.recipes.map((recipe) => modelRow(daemon, recipe));
  return {
    object: "list",
    data,
    has_more: false,
    first_id: data[0]?.id ?? null,
    last_id: data.at(-1)?.id ?? null,
  };
}
