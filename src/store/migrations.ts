/** Columns that end in `_at` are Unix milliseconds. SQLite's `user_version` holds the format. */

/** The format of the first release. */
export const FIRST_FORMAT = 4;

/** The first entry creates the first format, and each later one makes the next. Never edit a released entry: add another. */
export const MIGRATIONS: readonly string[] = [
  `CREATE TABLE workloads (
     id INTEGER PRIMARY KEY,
     kind TEXT NOT NULL,
     name TEXT NOT NULL,
     owner TEXT NOT NULL,
     project TEXT,
     priority INTEGER NOT NULL,
     submission INTEGER,
     state TEXT NOT NULL,
     claim TEXT NOT NULL,  -- JSON, as are the next three
     task TEXT,
     lease TEXT,
     memo TEXT,
     attempts INTEGER NOT NULL,
     reason TEXT,
     message TEXT,
     exit_code INTEGER,
     created_at INTEGER NOT NULL,
     started_at INTEGER,
     ended_at INTEGER
   ) STRICT;
   CREATE INDEX workloads_by_name ON workloads (name, id);
   CREATE INDEX workloads_by_end ON workloads (ended_at);
   CREATE INDEX workloads_by_submission ON workloads (submission);

   -- The command, folder and environment, once for all the jobs of an array.
   CREATE TABLE submissions (id INTEGER PRIMARY KEY, key TEXT UNIQUE, details TEXT NOT NULL) STRICT;

   -- Attempts that are not yet proven gone. The handle is the driver's own.
   CREATE TABLE attempts (token TEXT PRIMARY KEY, plan TEXT NOT NULL, handle TEXT) STRICT;

   CREATE TABLE ended_attempts (
     workload INTEGER NOT NULL,
     number INTEGER NOT NULL,
     record TEXT NOT NULL,
     PRIMARY KEY (workload, number)
   ) STRICT;

   CREATE TABLE sizes (model TEXT PRIMARY KEY, size TEXT NOT NULL) STRICT;

   -- A NULL device is the whole machine; a NULL end is until it is resumed.
   CREATE TABLE pauses (device TEXT, until_ms INTEGER) STRICT;

   -- Times in a memo or a pause are the kernel's monotonic clock plus this, which each boot sets anew.
   CREATE TABLE clock (boot TEXT NOT NULL, offset_ms INTEGER NOT NULL) STRICT;

   -- Events that a notify target has not confirmed, and what it lost when there were too many.
   CREATE TABLE outbox (
     target TEXT NOT NULL,
     event INTEGER NOT NULL,
     created_at INTEGER NOT NULL,
     body TEXT NOT NULL,
     PRIMARY KEY (target, event)
   ) STRICT;
   CREATE TABLE gaps (target TEXT PRIMARY KEY, missed INTEGER NOT NULL, event INTEGER NOT NULL) STRICT;
   CREATE TABLE event_ids (last INTEGER NOT NULL) STRICT;
   INSERT INTO event_ids VALUES (0);

   CREATE TABLE tokens (
     id INTEGER PRIMARY KEY AUTOINCREMENT,
     hash TEXT NOT NULL,  -- SHA-256, in hex
     name TEXT NOT NULL,
     owner TEXT NOT NULL,
     uid INTEGER NOT NULL,
     scope TEXT NOT NULL,
     created_at INTEGER NOT NULL,
     expires_at INTEGER,
     used_at INTEGER
   ) STRICT;

   -- Users' own notify targets.
   CREATE TABLE subscriptions (id INTEGER PRIMARY KEY AUTOINCREMENT, terms TEXT NOT NULL) STRICT;

   -- They outlive the history of workloads, so each has what is needed of its own.
   CREATE TABLE spans (
     id INTEGER PRIMARY KEY,
     device TEXT NOT NULL,
     workload INTEGER,
     kind TEXT,
     name TEXT,
     owner TEXT,
     project TEXT,
     card_mib REAL NOT NULL,
     leased_mib REAL NOT NULL,
     used_mib REAL NOT NULL,
     busy_percent REAL,
     start_at INTEGER NOT NULL,
     end_at INTEGER NOT NULL
   ) STRICT;
   CREATE INDEX spans_by_end ON spans (end_at);

   -- The fleet jobs that were submitted here. One is open until it and all its attempts have ended.
   CREATE TABLE fleet_jobs (
     number INTEGER PRIMARY KEY,
     id TEXT NOT NULL UNIQUE,
     submission INTEGER NOT NULL,
     is_open INTEGER NOT NULL,
     ended_at INTEGER,
     job TEXT NOT NULL  -- JSON, as are terms and guest
   ) STRICT;
   CREATE INDEX fleet_jobs_by_end ON fleet_jobs (ended_at);
   CREATE TABLE fleet_submissions (id INTEGER PRIMARY KEY, key TEXT UNIQUE, terms TEXT NOT NULL) STRICT;

   -- The attempts that this host was offered, so that a second delivery starts nothing.
   CREATE TABLE fleet_tokens (token TEXT PRIMARY KEY, guest TEXT NOT NULL, saved_at INTEGER NOT NULL) STRICT;

   CREATE TABLE fleet_identity (id TEXT NOT NULL, name TEXT) STRICT;
   INSERT INTO fleet_identity VALUES (lower(hex(randomblob(8))), NULL);`,

  `-- The jobs that all of an array waits for, as JSON. Its own rows name only the first few.
   ALTER TABLE submissions ADD COLUMN after_jobs TEXT;
   ALTER TABLE fleet_submissions ADD COLUMN after_jobs TEXT;
   UPDATE submissions SET after_jobs = (SELECT task -> 'after' FROM workloads
     WHERE submission = submissions.id AND ended_at IS NULL LIMIT 1);`,

  `ALTER TABLE tokens ADD COLUMN parent INTEGER;
   ALTER TABLE tokens ADD COLUMN bound_to TEXT;
   UPDATE tokens SET bound_to = 'user' WHERE name = 'dashboard' AND expires_at - created_at <= 604800000;

   -- An owner is a name and a uid: in a task, and in front of an idempotency key.
   UPDATE workloads SET task = json_set(task, '$.uid', details ->> 'uid')
     FROM submissions WHERE submissions.id = submission AND details ->> 'uid' IS NOT NULL;
   UPDATE workloads SET task = json_set(task, '$.limitedTo', (task ->> 'limitedTo') || ':' || (task ->> 'uid'))
     WHERE task ->> 'limitedTo' IS NOT NULL AND task ->> 'uid' IS NOT NULL;
   UPDATE submissions SET key = (SELECT owner FROM workloads WHERE submission = submissions.id) || ':' || key
     WHERE key GLOB '[0-9]*' || char(10) || '*';
   UPDATE fleet_submissions SET key = owners.owner || ':' || key
     FROM (SELECT submission, job ->> 'owner' AS owner FROM fleet_jobs GROUP BY submission) AS owners
     WHERE owners.submission = fleet_submissions.id AND key GLOB '[0-9]*' || char(10) || '*';

   -- Apart from their submissions, so that they can be erased. environments.ts explains the padding.
   CREATE TABLE environments (
     scope TEXT NOT NULL,  -- 'host' or 'fleet'
     submission INTEGER NOT NULL,
     padding BLOB NOT NULL,
     variables TEXT NOT NULL,  -- JSON
     PRIMARY KEY (scope, submission)
   ) STRICT, WITHOUT ROWID;
   INSERT INTO environments SELECT 'host', id, zeroblob(1024), details -> 'env' FROM submissions
     WHERE details -> 'env' != '{}';
   UPDATE submissions SET details = json_remove(details, '$.env') WHERE details -> 'env' != '{}';
   UPDATE submissions SET details = json_remove(details, '$.uid');
   INSERT INTO environments SELECT 'fleet', id, zeroblob(1024), terms -> '$.request.add_env' FROM fleet_submissions
     WHERE terms -> '$.request.add_env' != '{}';
   UPDATE fleet_submissions SET terms = json_remove(terms, '$.request.add_env') WHERE terms -> '$.request.add_env' != '{}';`,

  `CREATE TABLE rehearsals (
     uuid TEXT NOT NULL,
     driver_version TEXT NOT NULL,
     rehearsed_at INTEGER NOT NULL,
     size_mib INTEGER NOT NULL,
     checks TEXT NOT NULL,  -- JSON
     PRIMARY KEY (uuid, driver_version)
   ) STRICT;`,

  `ALTER TABLE workloads RENAME COLUMN memo TO recovery;
   UPDATE workloads SET task = json_remove(
     json_patch(task, json_object('mayReplaceJobs', task -> 'mayEndWork', 'fleetAttempt', task -> 'guest')),
     '$.mayEndWork', '$.guest') WHERE task IS NOT NULL;
   UPDATE workloads SET recovery = json_remove(json_patch(recovery, json_object('lease', json_object(
       'driverReportsOurPids', recovery -> '$.lease.listsOurs',
       'queuedAtMs', recovery -> 'queuedAtMs',
       'replacedWork', recovery -> 'replacedWork'))), '$.lease.listsOurs', '$.replacedWork')
     WHERE recovery -> 'lease' IS NOT NULL;

   -- A model's "slumber" becomes a suspension, or a mark on the stop that has overtaken it.
   UPDATE workloads SET recovery = json_remove(iif(recovery -> 'stop' IS NOT NULL,
       json_set(recovery, '$.stop.wasSuspended', json('true')),
       json_set(recovery, '$.suspension', json_set(json_remove(recovery -> '$.model.slumber', '$.phase', '$.awake'),
         '$.before', recovery -> '$.model.slumber.awake',
         '$.isSettled', json(iif(recovery ->> '$.model.slumber.phase' = 'settling', 'false', 'true'))))),
     '$.model.slumber') WHERE recovery -> '$.model.slumber' IS NOT NULL;

   -- A second workload used to wait for a sleeping model. Now the model itself waits, and the second is found lost.
   UPDATE workloads SET recovery = iif(lease IS NULL,
       json_remove(recovery, '$.replacedWork'), json_set(recovery, '$.replacedWork', json('true')))
     WHERE kind = 'model' AND ended_at IS NULL AND name IN (
       SELECT name FROM workloads WHERE kind = 'model' AND recovery ->> 'replacedWork'
       INTERSECT SELECT name FROM workloads WHERE state = 'sleeping');

   UPDATE attempts SET handle = json_remove(json_set(handle, '$.killCounter', handle -> 'witness'), '$.witness')
     WHERE handle -> 'witness' IS NOT NULL;
   ALTER TABLE fleet_tokens RENAME COLUMN guest TO outcome;`,

  "ALTER TABLE pauses ADD COLUMN is_held INTEGER NOT NULL DEFAULT 0;",

  // Tasks also gain fields in this format, such as a hold, which an older daemon would ignore.
  `ALTER TABLE spans ADD COLUMN is_foreign INTEGER NOT NULL DEFAULT 0;

   -- Old spans, summed by the hour. The figures are GPU-hours, and no owner or no project is ''.
   CREATE TABLE hourly_usage (
     start_at INTEGER NOT NULL,
     is_foreign INTEGER NOT NULL,
     owner TEXT NOT NULL,
     project TEXT NOT NULL,
     leased REAL NOT NULL,
     used REAL NOT NULL,
     busy REAL,
     busy_unknown REAL NOT NULL,
     PRIMARY KEY (start_at, is_foreign, owner, project)
   ) STRICT, WITHOUT ROWID;

   -- Where the records of leases, and of foreign use by user, begin.
   CREATE TABLE usage_start (leases_at INTEGER NOT NULL, foreign_at INTEGER NOT NULL) STRICT;
   INSERT INTO usage_start
     SELECT coalesce(min(start_at), unixepoch() * 1000), unixepoch() * 1000 FROM spans;

   -- The jobs that belong to an earlier submission's array, as reruns do.
   CREATE INDEX workloads_by_array ON workloads (task ->> 'arrayId') WHERE task ->> 'arrayId' IS NOT NULL;`,

  `-- Changes to many queued jobs, which the jobs' own rows show only for the first \`done\` of \`ids\`.
   CREATE TABLE backlog (
     number INTEGER PRIMARY KEY,
     submission INTEGER,  -- Set if the change is the submission of those jobs
     done INTEGER NOT NULL,
     ids TEXT NOT NULL,  -- JSON, as is change
     change TEXT NOT NULL
   ) STRICT;
   CREATE INDEX workloads_with_lease ON workloads (ended_at) WHERE ended_at IS NULL AND lease IS NOT NULL;
   CREATE TABLE fleet_backlog (
     number INTEGER PRIMARY KEY,
     last_submitted INTEGER,  -- If the change is a submission, the number of its last job
     done INTEGER NOT NULL,
     ids TEXT NOT NULL,
     change TEXT NOT NULL
   ) STRICT;
   CREATE INDEX fleet_jobs_by_submission ON fleet_jobs (submission);`,
];

export const CURRENT_FORMAT = FIRST_FORMAT + MIGRATIONS.length - 1;
