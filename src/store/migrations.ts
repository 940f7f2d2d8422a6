/**
 * Format N is what the first N of these make; SQLite's `user_version` holds N. A released migration
 * is never edited: add another. Times are Unix milliseconds.
 */
export const MIGRATIONS: readonly string[] = [
  `CREATE TABLE workloads (
     id INTEGER PRIMARY KEY,
     kind TEXT NOT NULL,
     name TEXT NOT NULL,
     owner TEXT NOT NULL,
     state TEXT NOT NULL,
     claim TEXT NOT NULL,  -- JSON
     lease TEXT,           -- JSON
     reason TEXT,
     message TEXT,
     exit_code INTEGER,
     created_at INTEGER NOT NULL,
     started_at INTEGER,
     ended_at INTEGER
   ) STRICT;
   CREATE INDEX workloads_by_name ON workloads (kind, name, id);
   CREATE INDEX workloads_by_end ON workloads (ended_at);

   -- Only attempts that are not yet proven gone.
   CREATE TABLE attempts (
     token TEXT PRIMARY KEY,
     teardown TEXT NOT NULL,  -- JSON
     handle TEXT              -- the driver's own; NULL until the launch has returned
   ) STRICT;

   CREATE TABLE sizes (model TEXT PRIMARY KEY, size TEXT NOT NULL) STRICT;

   -- A NULL device is the whole machine; a NULL end is until it is resumed.
   CREATE TABLE pauses (device TEXT, ends_at INTEGER) STRICT;`,
];
