import { z } from "zod";
import { KINDS } from "../../core/index.js";
import { tryGet } from "../../system/try.js";
import type { LeaseLabels } from "../driver.js";

export const DAEMON_LABEL = "hotdesk.daemon";

export const containerNameOf = (token: string): string => `hotdesk-${token}`;

interface ParsedLabels {
  daemon: string;
  driver: string;
  token: string;
  lease: LeaseLabels;
}

export const labelsOf = ({ daemon, driver, token, lease }: ParsedLabels): Record<string, string> => ({
  [DAEMON_LABEL]: daemon,
  "hotdesk.driver": driver,
  "hotdesk.token": token,
  "hotdesk.kind": lease.kind,
  "hotdesk.name": lease.name,
  "hotdesk.size": JSON.stringify({ portions: lease.portions, devices: lease.devices }),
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

export function readLabels(given: unknown): ParsedLabels | undefined {
  const found = labels.safeParse(given).data;
  const held = found && tryGet(() => size.parse(JSON.parse(found["hotdesk.size"])));
  if (!held) return undefined;
  return {
    daemon: found[DAEMON_LABEL],
    driver: found["hotdesk.driver"],
    token: found["hotdesk.token"],
    lease: { kind: found["hotdesk.kind"], name: found["hotdesk.name"], ...held },
  };
}
