/** Puts the daemon together, and runs it until it is told to end. */

import type { Server } from "node:http";
import { join } from "node:path";
import { isatty } from "node:tty";
import { setFlagsFromString } from "node:v8";
import { ControlAddress } from "./api/control-address.js";
import type { FleetApi } from "./api/fleet.js";
import type { ApiContext } from "./api/route.js";
import { serveApi } from "./api/server.js";
import { fail, problemOf } from "./common/problem.js";
import { type Config, type ConfigOrigin, loadConfig, withNewFile } from "./config/config.js";
import type { RemoteModel } from "./config/options.js";
import { unknownUsersIn } from "./config/unknown-users.js";
import { watchConfig } from "./config/watch.js";
import { Daemon } from "./daemon/daemon.js";
import { Journal } from "./daemon/journal.js";
import type { Parts } from "./daemon/parts.js";
import { type Diagnosis, diagnose } from "./doctor/diagnose.js";
import { Drivers } from "./drivers/drivers.js";
import type { FleetMember } from "./fleet/member.js";
import { isCalled } from "./gateway/catalog.js";
import { Gateway } from "./gateway/gateway.js";
import { Metrics } from "./metrics/prometheus.js";
import { RequestLog } from "./metrics/request-log.js";
import { Notifier } from "./notify/notifier.js";
import { senderFor } from "./notify/send.js";
import { secretIn } from "./notify/signature.js";
import { Subscriptions } from "./notify/subscriptions.js";
import { greet, summaryOf, warnOfStraySelectors } from "./startup-messages.js";
import { cannotUse } from "./store/database.js";
import { Logs } from "./store/logs.js";
import { rehearsalsIn } from "./store/rehearsals.js";
import { Store } from "./store/store.js";
import { controlSocket } from "./system/home.js";
import { Listeners } from "./system/listeners.js";
import { bootId } from "./system/proc.js";
import { anchorClock, sleep } from "./system/time.js";
import { invalidVariables } from "./system/utf8.js";
import type { Account } from "./users/account.js";
import { checkHome, openHome } from "./users/system-home.js";
import { Tokens } from "./users/tokens.js";
import { serviceAccount, Users } from "./users/users.js";

/** Time for the last answers to leave their sockets. */
const FLUSH_MS = 50;
const FOLDER_PERIOD_MS = 1000;

export class Serving implements ApiContext {
  readonly daemon: Daemon;
  readonly control: ControlAddress;
  private member: FleetMember | undefined;
  private readonly gateway: Gateway;
  private readonly listeners: Listeners;
  private readonly journal: Journal;
  private reloading: Promise<void> = Promise.resolve();
  private onShutDown: (outcome: Promise<void>) => void = () => undefined;

  static async prepare(home: string, origin: ConfigOrigin, echo: (line: string) => void): Promise<Serving> {
    checkHome(home, origin.isSystem ?? false);
    const config = loadConfig(origin);
    return new Serving(home, origin, config, await serviceOf(origin, config), echo);
  }

  private constructor(
    readonly home: string,
    public origin: ConfigOrigin,
    public config: Config,
    service: Account | undefined,
    echo: (line: string) => void,
  ) {
    const store = new Store(home);
    try {
      anchorClock((proposed) => store.clockOffset(bootId(), proposed));
      const users = new Users(origin.isSystem ?? false, new Tokens(store.queries));
      users.configure(config.users, service);
      this.daemon = new Daemon(
        { ...partsOf(store, users, echo), gatewayUrl: () => this.listeners.localUrl },
        config,
      );
    } catch (error) {
      cannotUse(join(home, "hotdesk.db"), error);
    }
    this.journal = this.daemon.parts.journal;
    this.daemon.downloads.reload = () => this.reload();
    this.daemon.downloads.isListed = (name) => this.daemon.findModel(name) !== undefined;
    this.gateway = new Gateway(this.daemon, config.gateway);
    this.listeners = new Listeners(this.gateway, "listen", (socket) => this.gateway.limits.admit(socket));
    this.control = new ControlAddress(this.daemon.parts.users);
  }

  async run(): Promise<void> {
    const ended = new Promise<void>((resolve) => {
      this.onShutDown = resolve;
    });
    const stopWatching = watchConfig(
      () => withNewFile(this.origin).file,
      () => this.config.modelFolders,
      () => this.reload(),
    );
    let api: Server | undefined;
    const folderWatch = setInterval(() => this.leaveIfFolderIsGone(), FOLDER_PERIOD_MS);
    try {
      for (const name of invalidVariables()) {
        delete process.env[name];
        this.journal.warn(`The variable ${name} is not valid UTF-8, so it is passed on to nothing.`);
      }
      await this.apply(this.config);
      await this.joinFleet();
      tuneV8();
      this.handleSignals();
      api = await serveApi(this, controlSocket(this.home));
      if (this.origin.isSystem) openHome(this.home);
      this.daemon.parts.notifier.configure(this.config.notify);
      await this.daemon.start();
      this.member?.start();
      void greet(this);
      await ended;
    } finally {
      stopWatching();
      clearInterval(folderWatch);
      await this.member?.close();
      this.listeners.close();
      this.control.close();
      // Closing the server removes the socket's path, which may by now be another daemon's.
      if (!this.daemon.parts.store.isGone) api?.close();
      this.daemon.close();
      await this.daemon.parts.notifier.close();
      await this.daemon.parts.drivers.close();
      await sleep(FLUSH_MS);
      this.daemon.parts.store.close();
    }
  }

  get listen(): string[] {
    return this.listeners.urls;
  }

  get remoteModels(): RemoteModel[] {
    return this.config.gateway.routing.remotes;
  }

  get fleet(): FleetApi | undefined {
    return this.member?.service;
  }

  async diagnose(): Promise<Diagnosis> {
    const { daemon, home, origin, listen, member } = this;
    const { drivers, store, users } = daemon.parts;
    await Promise.all([daemon.refresh(0), drivers.checkRuntimes()]);
    await daemon.settled();
    const { state, configError } = daemon;
    return diagnose({
      home,
      file: origin.file,
      config: this.config,
      configError,
      state,
      drivers,
      daemon: { listen },
      attempts: store.liveAttempts(),
      fleet: member && (() => member.check()),
      service: users.service?.name ?? null,
      asModel: users.asService,
      rehearsals: rehearsalsIn(store.queries),
    });
  }

  shutDown(drain: boolean, all = false): Promise<void> {
    this.journal.write(
      drain
        ? "Shutting down once requests in flight have ended. Ask again to cut them off."
        : "Shutting down now.",
    );
    if (all) this.member?.cancelAll();
    const outcome = this.daemon.shutDown(drain, all);
    // A turn later, so that whoever asked is answered before the sockets close.
    const answered = () => setImmediate(() => this.onShutDown(outcome));
    outcome.then(answered, answered);
    return outcome;
  }

  /** Without its state folder, no command can reach the daemon, and nothing that it stores can be found. */
  private leaveIfFolderIsGone(): void {
    if (!this.daemon.parts.store.isGone || this.daemon.state.shuttingDown) return;
    const leave = async () => {
      await this.daemon.shutDown(false, false);
      fail(
        "storage_failed",
        `The state folder ${this.home} was deleted or moved, so the daemon has stopped. Its jobs keep running, as foreign use.`,
        "Start it again, after you have put the folder back or restored a backup if you can.",
      );
    };
    this.onShutDown(leave());
  }

  private handleSignals(): void {
    const end = () => this.shutDown(!this.daemon.state.shuttingDown).catch(() => undefined);
    // SIGHUP asks for a reload, unless it is because our terminal has closed.
    const hadTerminal = isatty(2);
    process.on("SIGINT", end).on("SIGTERM", end);
    process.on("SIGHUP", () =>
      hadTerminal && !isatty(2) ? this.shutDown(true).catch(() => undefined) : this.reload(),
    );
  }

  private async apply(config: Config): Promise<void> {
    const service = await serviceOf(this.origin, config);
    await this.listeners.listenOn(config.listen);
    await this.control.configure(config.control).catch(async (error) => {
      await this.listeners.listenOn(this.config.listen);
      throw error;
    });
    this.daemon.parts.users.configure(config.users, service);
    this.gateway.configure(config.gateway);
    this.daemon.configure(config);
    this.config = config;
    for (const warning of [...config.warnings, ...(await unknownUsersIn(config))]) this.journal.warn(warning);
  }

  /** Joins the configured fleet, after leaving any other. Resolves to the member, if that is new. */
  private async joinFleet(): Promise<FleetMember | undefined> {
    const { fleet } = this.config;
    if (this.member?.adapt(fleet)) return undefined;
    const joining = fleet && (await import("./fleet/member.js"));
    await this.member?.close();
    this.member = joining && new joining.FleetMember(this.daemon, this.gateway, fleet, () => this.listen);
    this.gateway.peers = this.member?.peers;
    this.daemon.hintFor = (name) =>
      this.remoteModels.some((one) => isCalled(one, name))
        ? "It is a remote model, which hotdesk neither starts nor stops. See its requests with `hotdesk requests`."
        : this.member?.service.hintFor(name);
    return this.member;
  }

  private reload(): Promise<void> {
    this.reloading = this.reloading.then(async () => {
      try {
        const origin = withNewFile(this.origin);
        const config = loadConfig(origin, true);
        await this.apply(config);
        if (origin.file !== this.origin.file) this.journal.write(`Found the config file ${origin.file}.`);
        this.origin = origin;
        (await this.joinFleet())?.start();
        this.daemon.parts.notifier.configure(config.notify);
        this.daemon.configError = null;
        warnOfStraySelectors(this.daemon);
        // The config is in force only after the next turn. Until then a changed model still takes requests.
        await this.daemon.settled();
        this.journal.write(`Read the config again: ${summaryOf(this)}.`);
      } catch (error) {
        this.daemon.configError = problemOf(error).message;
        this.journal.warn(
          `The edited config was not applied, and nothing has changed. ${this.daemon.configError}`,
        );
      }
    });
    return this.reloading;
  }
}

/** Call this after the imports. Once a flag has changed, V8 refuses all cached code, even that of Node's own modules. */
function tuneV8(): void {
  // From one burst of waiting requests V8 would conclude that all requests live long, and never revise that. A minor collection
  // would then take several times as long.
  setFlagsFromString("--no-allocation-site-pretenuring");
  // V8 would let the heap grow to four times what is live before it collects, so each wave of streams would add its closed
  // connections to the daemon's memory. 30% is what V8 itself allows when memory is short.
  setFlagsFromString("--heap-growing-percent=30");
  // V8 would free dead buffers on another thread, and count them until then. A run of large prompts would then cause a full
  // collection for every 25 MB of them.
  setFlagsFromString("--no-concurrent-array-buffer-sweeping");
  // Node 20 would optimize the code that starts jobs only after thousands of them. This is a quarter of its default.
  // Later releases of V8 do not have the flag.
  if (process.versions.node.startsWith("20.")) setFlagsFromString("--interrupt-budget=16000");
  // V8 would optimize undici's WebAssembly parser on the first answer, at a cost of 0.1 s and 10 MiB. This waits for hundreds.
  setFlagsFromString("--wasm-tiering-budget=1000000000");
}

const serviceOf = ({ isSystem }: ConfigOrigin, { users }: Config): Promise<Account | undefined> =>
  isSystem ? serviceAccount(users.service) : Promise.resolve(undefined);

function partsOf(store: Store, users: Users, echo: (line: string) => void): Omit<Parts, "gatewayUrl"> {
  const { home, outbox } = store;
  const logs = new Logs(home, store.identity);
  const journal = new Journal(logs.daemon, echo);
  if (store.setAside)
    journal.warn(
      `hotdesk.db-wal belonged to another state of the database, and was moved to ${store.setAside}.`,
    );
  if (logs.setAside)
    journal.warn(`The jobs' logs belonged to another database, and were moved to ${logs.setAside}.`);
  const defaultSecret = () => secretIn(join(home, "notify.secret"));
  const subscriptions = new Subscriptions(store.queries);
  const notifier = new Notifier({ outbox, send: senderFor(users), defaultSecret, journal }, subscriptions);
  return {
    store,
    logs,
    journal,
    users,
    notifier,
    metrics: new Metrics(),
    requests: new RequestLog(),
    drivers: new Drivers(home),
  };
}
