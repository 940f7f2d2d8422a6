import { join } from "node:path";
import { fail } from "../common/problem.js";
import { hubHome } from "../engines/stores.js";
import { expandHome } from "../system/home.js";
import { readWhole } from "../system/read-file.js";
import { tryGet } from "../system/try.js";

export const MAX_TOKEN_CHARACTERS = 8192;

/** The user's token for the hub: from a variable, or from the file that `hf auth login` writes. */
export function hubTokenOf(env: NodeJS.ProcessEnv): string | undefined {
  const file = env.HF_TOKEN_PATH ? expandHome(env.HF_TOKEN_PATH) : join(hubHome(env), "token");
  const stated = env.HF_TOKEN?.trim() || env.HUGGING_FACE_HUB_TOKEN?.trim();
  const token = stated || tryGet(() => readWhole(file, MAX_TOKEN_CHARACTERS).toString().trim());
  // An error about a bad header would quote the token.
  if (token && !/^[!-~]+$/.test(token))
    fail(
      "invalid_request",
      `${stated ? "HF_TOKEN" : "The hub's token file"} contains characters that are not valid in a token.`,
      "Copy the token again from https://huggingface.co/settings/tokens.",
    );
  return token || undefined;
}
