import { render } from "preact";
import { errorOf, signIn } from "./api.js";
import { App } from "./app.js";
import { ignoreDoublePresses } from "./double-press.js";

async function start(): Promise<void> {
  const code = location.hash.match(/^#code=([\w-]+)/)?.[1];
  // The code works only once, so it is kept out of the browser's history.
  if (code) history.replaceState(null, "", "#/now");
  const refusal = code ? await signIn(code).then(() => undefined, errorOf) : undefined;
  render(<App key={code} refusal={refusal} />, document.body);
}

ignoreDoublePresses();
addEventListener("hashchange", () => location.hash.startsWith("#code=") && start());
void start();
