/** All that hosts tell each other is encrypted and signed with a key that comes from the fleet's secret. */
import { createCipheriv, createDecipheriv, createHmac, randomBytes, scryptSync } from "node:crypto";

const SALT_BYTES = 16;
const TAG_BYTES = 16;
/** Each message has a key of its own, so there is no need for the nonce to vary. */
const NONCE = Buffer.alloc(12);

/** A message's kind and recipient. The purpose is not sent: a message opens only under the one that sealed it. */
type Purpose = readonly string[];

export class Seal {
  private readonly key: Buffer;

  constructor(secret: string) {
    this.key = scryptSync(secret, "hotdesk fleet", 32);
  }

  close(purpose: Purpose, value: unknown): string {
    const salt = randomBytes(SALT_BYTES);
    const cipher = createCipheriv("aes-256-gcm", this.keyFor(purpose, salt), NONCE);
    const body = Buffer.concat([cipher.update(JSON.stringify(value)), cipher.final()]);
    return Buffer.concat([salt, cipher.getAuthTag(), body]).toString("base64url");
  }

  /** `undefined` if the text was changed, or sealed with another secret or for another purpose. */
  open<T>(purpose: Purpose, text: unknown): T | undefined {
    if (typeof text !== "string") return undefined;
    const sealed = Buffer.from(text, "base64url");
    try {
      const key = this.keyFor(purpose, sealed.subarray(0, SALT_BYTES));
      const cipher = createDecipheriv("aes-256-gcm", key, NONCE, { authTagLength: TAG_BYTES });
      cipher.setAuthTag(sealed.subarray(SALT_BYTES, SALT_BYTES + TAG_BYTES));
      const plain = Buffer.concat([cipher.update(sealed.subarray(SALT_BYTES + TAG_BYTES)), cipher.final()]);
      return JSON.parse(plain.toString());
    } catch {
      return undefined;
    }
  }

  /** The key for TLS to the daemon with that boot ID. */
  preSharedKey(boot: string): Buffer {
    return this.keyFor(["tls", boot], Buffer.alloc(0));
  }

  private keyFor(purpose: Purpose, salt: Buffer): Buffer {
    return createHmac("sha256", this.key).update(JSON.stringify(purpose)).update(salt).digest();
  }
}
