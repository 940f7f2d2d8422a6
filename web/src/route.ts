/** The dashboard's route is kept in the URL's fragment, so that Back and bookmarks work. */
import { useEffect, useState } from "preact/hooks";

export interface Route {
  view: string;
  id: string | undefined;
  query: URLSearchParams;
}

const queryOf = (hash: string): URLSearchParams => new URLSearchParams(hash.replace(/^[^?]*/, ""));

export function useRoute(): Route {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const update = () => setHash(location.hash);
    addEventListener("hashchange", update);
    update();
    return () => removeEventListener("hashchange", update);
  }, []);
  const [path = ""] = hash.split("?");
  const [, view, id] = path.split("/");
  return { view: view || "now", id, query: queryOf(hash) };
}

export const currentQuery = (): URLSearchParams => queryOf(location.hash);

/** Changes the query in place. An empty value takes its key out. */
export function setQuery(changes: Record<string, string>): void {
  const [path] = location.hash.split("?");
  const query = currentQuery();
  for (const [key, value] of Object.entries(changes))
    if (value) query.set(key, value);
    else query.delete(key);
  location.replace(`${path}${`${query}` && `?${query}`}`);
}

export const recordLink = (id: string): string => `#/jobs/${id}`;
