/**
 * The program that posts a user's webhook as that user, so that it reaches only what they could themselves.
 * It reads a `Posting` from its input. Unless the webhook confirms it, it writes the `Outcome` to stderr and exits with 1.
 */

import { json } from "node:stream/consumers";
import { failureOf, post, type WebhookRequest } from "./webhook.js";

const outcome = await post((await json(process.stdin)) as WebhookRequest);
if (failureOf(outcome)) {
  process.stderr.write(JSON.stringify(outcome));
  process.exitCode = 1;
}
