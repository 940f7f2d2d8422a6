/** This browser's sign-in. It is kept in `localStorage` alone, so that all tabs sign in and out together. */
import { useEffect, useState } from "preact/hooks";

const [TOKEN, SIGN_OUT] = ["hotdesk.token", "hotdesk.signOut"];

/** Why the browser is no longer signed in. */
export interface SignOut {
  title: string;
  /** Set if the token still works. */
  warning?: string;
}

/** Stored with each new token. It stands unless the user signs out. */
const EXPIRED: SignOut = { title: "Your sign-in has expired or was revoked." };

/** A browser may refuse to store anything. The sign-in then lasts as long as the page. */
function openStorage(): Pick<Storage, "getItem" | "setItem" | "removeItem"> {
  try {
    return localStorage;
  } catch {
    const values = new Map<string, string>();
    return {
      getItem: (key) => values.get(key) ?? null,
      setItem: (key, value) => values.set(key, value),
      removeItem: (key) => values.delete(key),
    };
  }
}

const storage = openStorage();

export const storedToken = (): string | null => storage.getItem(TOKEN);

/** The browser sends `storage` only to the other tabs. */
const tellThisTab = () => dispatchEvent(new Event("storage"));

export function storeToken(token: string): void {
  storage.setItem(TOKEN, token);
  storage.setItem(SIGN_OUT, JSON.stringify(EXPIRED));
  tellThisTab();
}

/** Does nothing if another tab has signed in anew since `token` was read. */
export function forgetToken(token: string, why: SignOut): void {
  if ((storedToken() ?? token) !== token) return;
  storage.setItem(SIGN_OUT, JSON.stringify(why));
  storage.removeItem(TOKEN);
  tellThisTab();
}

/**
 * For a token that the daemon has refused. It records no reason: a tab may be refused before it hears that
 * another has signed out, and would overwrite that tab's.
 */
export function forgetRefusedToken(token: string): void {
  if (storedToken() !== token) return;
  storage.removeItem(TOKEN);
  tellThisTab();
}

export function useSignIn(): { token: string | null; signOut: SignOut | null } {
  const [, setChanges] = useState(0);
  useEffect(() => {
    const update = () => setChanges((count) => count + 1);
    addEventListener("storage", update);
    update();
    return () => removeEventListener("storage", update);
  }, []);
  return { token: storedToken(), signOut: JSON.parse(storage.getItem(SIGN_OUT) ?? "null") };
}
