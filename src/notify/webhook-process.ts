/**
 * The program that posts a user's webhook as that user, so that it reaches only what they could themselves.
 * It reads a `Posting` from its input. If that fails, it writes the cause to stderr, and says by its exit code how.
 */

import { json } from "node:stream/consumers";
import { FAILED_FOR_GOOD, type Posting, post } from "./webhook.js";

const failure = await post((await json(process.stdin)) as Posting);
if (failure) {
  process.stderr.write(failure.cause);
  process.exitCode = failure.permanent ? FAILED_FOR_GOOD : 1;
}
