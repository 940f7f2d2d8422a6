/** Signs events as the Standard Webhooks specification does, so that its libraries can check them. */
import { createHmac, randomBytes } from "node:crypto";
import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";

const PREFIX = "whsec_";

export interface Payload {
  id: string;
  body: string;
}

export interface Signed extends Payload {
  /** The time of this try, in Unix seconds. */
  timestamp: string;
  signature: string;
}

export function sign({ id, body }: Payload, secret: string): Signed {
  const key = secret.startsWith(PREFIX) ? Buffer.from(secret.slice(PREFIX.length), "base64") : secret;
  const timestamp = `${Math.floor(Date.now() / 1000)}`;
  const digest = createHmac("sha256", key).update(`${id}.${timestamp}.${body}`).digest("base64");
  return { id, body, timestamp, signature: `v1,${digest}` };
}

export const isSecret = (text: string): boolean =>
  text.startsWith(PREFIX) ? /^[\w+/-]{4,}={0,2}$/.test(text.slice(PREFIX.length)) : text !== "";

export const newSecret = (): string => PREFIX + randomBytes(32).toString("base64");

/** The secret in `file`, which is made if there is none. */
export function secretIn(file: string): string {
  if (!existsSync(file) || !isSecret(readFileSync(file, "utf8").trim())) {
    writeFileSync(`${file}.new`, `${newSecret()}\n`, { mode: 0o600, flush: true });
    renameSync(`${file}.new`, file);
  }
  return readFileSync(file, "utf8").trim();
}
