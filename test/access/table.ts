// Who may do what, on every route of both listeners. access.test.ts tries it all, and the manual prints it.

const CHAT = { model: "chat" };
const JOB = { kind: "job", command: ["/bin/true"], cwd: "/", memory: "100M", at: "2200-01-01T00:00:00Z" };

/**
 * `route` is as the OpenAPI document or the gateway's table names it, and `send` the request if that is more.
 * In either, `{job}` and the like stand for something of ana's that no call has changed: see `subjects` in access.test.ts.
 * `ok` is the status for a caller who may. `refused` lists those for one who may not, where there is more than 403.
 */
const control = (route, more) => ({ listener: "control", route, send: route, ...more });
const gateway = (route, more) => ({ listener: "gateway", route, send: `GET ${route}`, ...more });
const onWorkload = (route, subject, more) =>
  control(route, { send: route.replace("{id}", subject), ...more });
const onJobs = (route, more) => ["{job}", "{fleetJob}"].map((subject) => onWorkload(route, subject, more));

/** `needs` is a scope, or one for each kind of daemon. `of` narrows it to the `owner`, or the `owner or admins`. */
export const ACTIONS = [
  {
    action: "check the gateway's health; open the dashboard's empty page, and sign in with a link",
    needs: "nothing",
    calls: [
      gateway("/health"),
      gateway("/wol-health"),
      gateway("/fleet/connect", { ok: 400 }),
      { listener: "address", route: "GET /ui/", send: "GET /ui/" },
      { listener: "address", route: "POST /ui/login", send: "POST /ui/login", body: { code: "{code}" } },
    ],
  },
  {
    action:
      "on the gateway: infer, also by the same paths under `/upstream/MODEL`; list the models; read `/metrics` and `/running`",
    needs: "infer",
    calls: [
      gateway("/v1/chat/completions", { send: "POST /v1/chat/completions", body: CHAT }),
      gateway("/upstream/MODEL/v1/chat/completions", {
        send: "POST /upstream/chat/v1/chat/completions",
        body: CHAT,
      }),
      gateway("/v1/responses/ID", { send: "GET /v1/responses/resp_1?model=chat" }),
      gateway("/v1/realtime", { send: "GET /v1/realtime?model=chat", isWebSocket: true, ok: 101 }),
      ...["/", "/api/tags", "/api/ps"].map((route) => gateway(route)),
      ...["show", "chat", "generate", "embed", "embeddings", "pull"].map((name) =>
        gateway(`/api/${name}`, { send: `POST /api/${name}`, body: CHAT }),
      ),
      gateway("/api/create", { send: "POST /api/create", body: CHAT, ok: 400 }),
      gateway("GET /props", { send: "GET /props?model=chat" }),
      gateway("OPTIONS *", { send: "OPTIONS /v1/models", ok: 204 }),
      gateway("/v1/models/NAME", { send: "GET /v1/models/chat" }),
      ...["/v1/models", "/metrics", "/running", "/api/profiles", "/api/version"].map((route) =>
        gateway(route),
      ),
    ],
  },
  {
    action: "see who holds what: names, owners, projects, images, sizes, reasons and usage",
    needs: "read",
    calls: [
      ...[
        "status",
        "hosts",
        "events",
        "revision",
        "models",
        "workloads",
        "history",
        "usage",
        "timeline",
        "pulls",
        "downloads",
        "openapi.json",
      ].map((path) => control(`GET /${path}`)),
      ...["", "/array", "/why", "/watch"].flatMap((path) => onJobs(`GET /workloads/{id}${path}`)),
      onWorkload("GET /workloads/{id}/wait", "{ended}"),
      ...["summary", "jobs"].flatMap((path) => onJobs(`GET /workloads/{id}/${path}`, { ok: 400 })),
      control("GET /jobs", { send: "GET /jobs?ids={job}" }),
    ],
  },
  {
    action: "list their own tokens, notify targets and requests to models",
    needs: "read",
    calls: ["GET /me", "GET /tokens", "GET /notify", "GET /requests"].map((route) => control(route)),
  },
  {
    action: "read a workload's log, command, values and folder",
    needs: "read",
    of: "owner or admins",
    calls: [
      onWorkload("GET /workloads/{id}/logs", "{ended}"),
      onWorkload("GET /workloads/{id}/logs", "{fleetJob}"),
    ],
  },
  {
    action: "submit; load a model; add a token, a notify target or a dashboard link of their own",
    needs: "submit",
    calls: [
      control("POST /workloads", { body: JOB }),
      control("POST /workloads", { body: { ...JOB, host: "any" } }),
      control("POST /models/{id}/load", { send: "POST /models/chat/load" }),
      control("POST /tokens", { body: { scope: "infer" } }),
      control("POST /notify", { body: { run: ["/bin/true"], cwd: "/", on: ["stuck"] } }),
      control("POST /notify/test"),
      control("POST /ui"),
    ],
  },
  {
    action:
      "stop, extend, park, unpark, signal, requeue, rerun or update a workload; remove a token or a notify target",
    needs: "submit",
    of: "owner or admins",
    calls: [
      ...onJobs("POST /workloads/{id}/stop"),
      ...["{job}", "{fleetJob}"].map((id) => control("POST /stop", { body: { ids: [id] } })),
      ...onJobs("PATCH /workloads/{id}", { body: { priority: -1 } }),
      onWorkload("POST /workloads/{id}/extend", "{reservation}"),
      onWorkload("POST /workloads/{id}/park", "{reservation}", { ok: 409 }),
      onWorkload("POST /workloads/{id}/unpark", "{reservation}"),
      onWorkload("POST /workloads/{id}/rerun", "{ended}"),
      control("POST /rerun", { body: { ids: ["{ended}"] } }),
      ...["{job}", "{fleetJob}"].map((id) => control("POST /update", { body: { ids: [id], hold: true } })),
      onWorkload("POST /workloads/{id}/requeue", "{job}"),
      onWorkload("POST /workloads/{id}/signal", "{job}", { body: { signal: "USR1" }, ok: 409 }),
      control("DELETE /tokens/{id}", { send: "DELETE /tokens/{token}", refused: [403, 404] }),
      control("DELETE /notify/{id}", { send: "DELETE /notify/{target}", refused: [403, 404] }),
    ],
  },
  {
    action: "start a workload's process, or get its Jupyter link; rerun a fleet job",
    needs: "submit",
    of: "owner",
    calls: [
      onWorkload("GET /workloads/{id}/launch", "{reservation}"),
      onWorkload("POST /workloads/{id}/rerun", "{endedFleetJob}", { refused: [400, 403] }),
      onWorkload("POST /workloads/{id}/attach", "{reservation}", {
        body: { attempt_token: "", pid: "{pid}" },
        ok: 409,
      }),
    ],
  },
  {
    action: "adopt a process, give it a share of its lease, or `exec` in a job. A token cannot",
    needs: "submit",
    of: "owner",
    calls: [
      control("POST /adopt", { body: { pid: "{pid}" } }),
      onWorkload("POST /workloads/{id}/nested", "{reservation}", {
        body: { client_pid: "{pid}", env: {}, wait: false },
        ok: 409,
      }),
      onWorkload("POST /workloads/{id}/nested-end", "{reservation}", { body: { client_pid: "{pid}" } }),
      onWorkload("POST /workloads/{id}/exec", "{job}", {
        body: { client_pid: "{pid}", command: ["sh"] },
        ok: 409,
      }),
      onWorkload("POST /workloads/{id}/exec-attach", "{job}", {
        body: { attempt_token: "", pid: "{pid}" },
        ok: 409,
      }),
    ].map((call) => ({ ...call, needsSocket: true })),
  },
  {
    action: "read a model's log with `hotdesk logs`",
    needs: { personal: "read", system: "admin" },
    calls: [onWorkload("GET /workloads/{id}/logs", "chat")],
  },
  {
    action: "stop a model with `hotdesk stop`; set a `--kill-after` above 5 minutes",
    needs: { personal: "submit", system: "admin" },
    calls: [
      onWorkload("POST /workloads/{id}/stop", "{loaded}"),
      control("POST /workloads", { body: { ...JOB, kill_after: "1h" } }),
    ],
  },
  {
    action: "set a priority above 0; `best_effort`; make an admin's token",
    needs: "admin",
    calls: [
      control("POST /workloads", { body: { ...JOB, priority: 1 } }),
      control("POST /workloads", { body: { ...JOB, priority: 1, host: "any" } }),
      ...onJobs("PATCH /workloads/{id}", { body: { priority: 1 } }),
      control("POST /models/{id}/load", {
        send: "POST /models/chat/load",
        body: { on_conflict: "best_effort" },
      }),
      control("POST /tokens", { body: { scope: "admin" } }),
    ],
  },
  {
    action:
      "`pause`, `resume`, `shutdown`, `doctor`, `pull`, `remove`; store the result of `doctor --gpu`; read the daemon's log",
    needs: "admin",
    calls: [
      ...["POST /pause", "POST /resume", "GET /doctor", "GET /logs"].map((route) => control(route)),
      control("POST /pulls", { body: { name: "x" }, ok: 400 }),
      control("DELETE /pulls/{id}", { send: "DELETE /pulls/x", ok: 404 }),
      // A field that it does not have, which is refused only after the caller has been let in.
      control("POST /shutdown", { body: { not: "now" }, ok: 400 }),
      control("POST /doctor/gpu", { body: { not: "now" }, ok: 400 }),
    ],
  },
  {
    action:
      "on the gateway: the rest of `/upstream`, which is all of ComfyUI; `POST /props`; choose a profile; pull; unload; read `/logs`",
    needs: "admin",
    calls: [
      gateway("/upstream/MODEL/*", { send: "GET /upstream/chat/files" }),
      gateway("/upstream/MODEL/*", { send: "PUT /upstream/chat/v1/chat/completions" }),
      gateway("/upstream/MODEL/*", { send: "POST /upstream/chat/v1/audio/%2e%2e/%2e%2e/files" }),
      gateway("/upstream/MODEL/*", { send: "GET /upstream/chat/ws", isWebSocket: true, ok: 101 }),
      gateway("POST /props", { send: "POST /props", body: CHAT }),
      gateway("/api/profiles/active", { send: "PUT /api/profiles/active", body: { name: null } }),
      gateway("/api/pull", { send: "POST /api/pull", body: { model: "absent" }, ok: 404 }),
      gateway("/logs"),
      gateway("/logs/stream", { send: "GET /logs/stream/chat" }),
      gateway("/api/models/unload/NAME", { send: "POST /api/models/unload/chat" }),
      gateway("/api/models/unload", { send: "POST /api/models/unload" }),
      gateway("/unload"),
    ],
  },
];

/**
 * Each has the scope that it gets from either kind of daemon, and is tried `as` each of these users. `key` is what
 * it sends. A personal daemon is ana's. On a system-wide one cy is an admin, and the account hotdesk has no login.
 */
export const CALLERS = [
  { caller: "on the control socket, root", on: "socket", as: ["root"], personal: "admin", system: "admin" },
  {
    caller: "… the user who started the daemon",
    on: "socket",
    as: { personal: ["ana"], system: ["root"] },
    personal: "admin",
    system: "admin",
  },
  { caller: "… one of `users.admins`", on: "socket", as: ["cy"], personal: "nothing", system: "admin" },
  {
    caller: "… an account that has expired, or has no login shell",
    on: "socket",
    as: ["hotdesk"],
    personal: "nothing",
    system: "read",
  },
  {
    caller: "… any other user",
    on: "socket",
    as: { personal: ["bo"], system: ["ana", "bo"] },
    personal: "nothing",
    system: "submit",
  },
  {
    caller: "at the control address, anyone with no token",
    on: "address",
    as: ["root", "ana"],
    keys: [null, "key", "hd_forged"],
    personal: "nothing",
    system: "nothing",
  },
  {
    caller: "on a gateway with keys, anyone with none of them",
    on: "gateway with keys",
    as: ["root", "ana"],
    keys: [null, "wrong", "hd_forged"],
    personal: "nothing",
    system: "nothing",
  },
  {
    caller: "… one of the `apiKeys`",
    on: "gateway with keys",
    as: ["bo"],
    keys: ["key"],
    personal: "admin",
    system: "infer",
  },
  {
    caller: "on a gateway with no keys, the user who started the daemon",
    on: "gateway",
    as: { personal: ["ana"], system: ["root"] },
    personal: "admin",
    system: "infer",
  },
  {
    caller: "… anyone else",
    on: "gateway",
    as: { personal: ["root", "bo"], system: ["ana", "cy"] },
    personal: "infer",
    system: "infer",
  },
];

/** A token is tried with each scope, at the control address and on both kinds of gateway. */
export const SCOPES = ["nothing", "infer", "read", "submit", "admin"];
