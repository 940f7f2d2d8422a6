import { join } from "node:path";
import { listFolder, readText } from "../../system/proc.js";

/** The text of this machine's specs for the Container Device Interface, to look for a name in. */
export const cdiSpecs = (): string =>
  ["/etc/cdi", "/var/run/cdi"]
    .flatMap((folder) => listFolder(folder)?.map((file) => readText(join(folder, file))) ?? [])
    .join("\n");
