/**
 * The program that posts a user's webhook as that user, so that it reaches only what they could themselves.
 * Reads a `WebhookRequest` from stdin. On a failure, writes the `WebhookResult` to stderr and exits with 1.
 */

import { json } from "node:stream/consumers";
import { failureOf, post, type WebhookRequest } from "./webhook.js";

const result = await post((await json(process.stdin)) as WebhookRequest);
if (failureOf(result)) {
  process.stderr.write(JSON.stringify(result));
  process.exitCode = 1;
}
