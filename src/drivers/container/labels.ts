import { z } from "zod";
import { KINDS } from "../../core/index.js";
import type { Tenant } from "../runtime.js";

export const DAEMON_LABEL = "hotdesk.daemon";

export const containerNameOf = (token: string): string => `hotdesk-${token}`;

export interface Labelled {
  daemon: string;
  driver: string;
  token: string;
  tenant: Tenant;
}

export const labelsOf = ({
  daemon,
  driver,
  token,
  tenant: { kind, name, ...size },
}: Labelled): Record<string, string> => ({
  [DAEMON_LABEL]: daemon,
  "hotdesk.driver": driver,
  "hotdesk.token": token,
  "hotdesk.kind": kind,
  "hotdesk.name": name,
  "hotdesk.size": JSON.stringify(size),
});

const size = z.object({
  portions: z.array(z.object({ pool: z.string(), amount: z.int().min(0), whole: z.boolean() })),
  devices: z.array(z.string()),
});

const labels = z.object({
  [DAEMON_LABEL]: z.string(),
  "hotdesk.driver": z.string(),
  "hotdesk.token": z.string().regex(/^[\w-]+$/),
  "hotdesk.kind": z.enum(KINDS),
  "hotdesk.name": z.string(),
  "hotdesk.size": z.string(),
});

/** Nothing, if they are not as hotdesk writes them. */
export function readLabels(given: unknown): Labelled | undefined {
  try {
    const found = labels.parse(given);
    return {
      daemon: found[DAEMON_LABEL],
      driver: found["hotdesk.driver"],
      token: found["hotdesk.token"],
      tenant: {
        kind: found["hotdesk.kind"],
        name: found["hotdesk.name"],
        ...size.parse(JSON.parse(found["hotdesk.size"])),
      },
    };
  } catch {
    return undefined;
  }
}
