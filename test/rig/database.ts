// Changes a stopped daemon's database in ways that only the passing of time otherwise would.
import { join } from "node:path";
import { DatabaseSync } from "@photostructure/sqlite";

export const databaseOf = (desk) => join(desk.home, "hotdesk.db");

export function withDatabase(file, use) {
  const database = new DatabaseSync(file);
  try {
    return use(database);
  } finally {
    database.close();
  }
}

/** Makes all that is stored come from an earlier boot. */
export function forgetBoot(file) {
  withDatabase(file, (database) =>
    database.exec(`
      UPDATE clock SET boot = 'earlier';
      UPDATE attempts SET handle = json_remove(json_replace(handle, '$.root.boot', 'earlier'), '$.cgroup');
      UPDATE submissions SET details = json_replace(details, '$.process.boot', 'earlier');
      VACUUM`),
  );
}

/** Puts the core's clock forward. */
export function skipTime(file, ms) {
  withDatabase(file, (database) => database.prepare("UPDATE clock SET offset_ms = offset_ms + ?").run(ms));
}
