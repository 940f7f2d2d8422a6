/** Commands that run, check and end the daemon. The heavy parts load only when they are used. */

import { resolve } from "node:path";
import { type Command, Option } from "commander";
import { refuse } from "../../client/errors.js";
import { formatBytes } from "../../common/format.js";
import { parseAddress } from "../../config/units.js";
import { expandHome, stateFolder } from "../../system/home.js";
import type { Address } from "../../system/ports.js";
import { print, printable } from "../output/print.js";
import { withEngineConsent } from "./downloads.js";
import { addCommand, daemon, type JsonFlag, listOf, reportingCommands } from "./options.js";

interface ConfigOptions {
  config?: string;
  modelsDir?: string;
  listen?: Address[];
  socketOnly?: boolean;
  system?: boolean;
}

const withConfig = (command: Command): Command =>
  command
    .option(
      "-c, --config <file>",
      "the config file (default: $HOTDESK_CONFIG, or hotdesk.yaml in the current folder, ~/.config/hotdesk or /etc/hotdesk)",
    )
    .option("--models-dir <folder>", "serve the models in this folder");

async function originOf({ config, modelsDir, listen, socketOnly, system: isSystem }: ConfigOptions) {
  const { findConfigFile } = await import("../../config/config.js");
  return { ...findConfigFile(config, isSystem), isSystem, modelsDir, listen: socketOnly ? [] : listen };
}

/** Not for `service`, whose unit would keep the PATH. */
async function useFetchedEngine(isSystem?: boolean): Promise<void> {
  (await import("../../downloads/fetched-engine.js")).addFetchedEngineToPath(isSystem);
}

export function addDaemonCommands(program: Command): void {
  const add = reportingCommands(program);

  const serve = addCommand(program, "serve", "run the daemon in the foreground", [
    "serve --pull ggml-org/gemma-3-1b-it-GGUF",
    "serve --models-dir ~/models",
    "serve --config hotdesk.yaml --listen 127.0.0.1:8080",
  ]);
  withEngineConsent(withConfig(serve))
    .option(
      "--listen <host:port>",
      "the address of the gateway, which answers requests to models (default: 127.0.0.1:3375)",
      listOf(parseAddress),
    )
    .addOption(
      new Option(
        "--socket-only",
        "run without the gateway and without preloading models; only the CLI can reach the daemon",
      ).conflicts("listen"),
    )
    .option(
      "--system",
      "run as root for all users of this machine; each user's work runs under their own account",
    )
    .addOption(
      new Option(
        "--pull <name>",
        "download this model from Hugging Face first, unless it is already downloaded",
      ).conflicts("system"),
    )
    .option("--quiet", "log only to the log file, not to the terminal")
    .allowExcessArguments()
    .action(
      async (
        options: ConfigOptions & { quiet?: boolean; yes?: boolean; pull?: string },
        command: Command,
      ) => {
        if (command.args.length > 0)
          command.error(
            `error: '${printable(`${command.args[0]}`)}' needs a flag before it, with two dashes: --models-dir, --config or --listen`,
          );
        const origin = await originOf(options);
        await useFetchedEngine(options.system ?? false);
        await (await import("../downloads/engine-offer.js")).offerEngineToServe(origin, options);
        if (options.pull !== undefined)
          await (await import("../downloads/pull.js")).pullUnlessThere(stateFolder(false), options.pull);
        const { Serving } = await import("../../serve.js");
        const echo = (text: string) => options.quiet || process.stderr.write(printable(text));
        await (await Serving.prepare(stateFolder(options.system), origin, echo)).run();
      },
    );

  const check = add("check", "validate the config, and print the settings and models that result from it", [
    "check",
    "check --config lab.yaml --json",
    "check --system",
  ]);
  withConfig(check)
    .option(
      "--system",
      "read the config as the system-wide daemon does (default file: /etc/hotdesk/hotdesk.yaml)",
    )
    .action(async (options: ConfigOptions & JsonFlag) => {
      await useFetchedEngine(options.system);
      await (await import("../setup/check.js")).check(await originOf(options), options);
    });

  withConfig(
    add("doctor", "check this machine's setup, and say how to fix each problem", ["doctor", "doctor --gpu"]),
  )
    .addOption(
      new Option(
        "--gpu",
        "test each NVIDIA GPU: allocate memory, move it to host memory and back, and free it",
      ).conflicts(["config", "modelsDir"]),
    )
    .addOption(
      new Option("--device <gpu>", "test only this GPU, by index, UUID or name")
        .argParser(listOf(String))
        .implies({ gpu: true }),
    )
    .hook("preAction", () => useFetchedEngine())
    .action(async (options: ConfigOptions & JsonFlag & { gpu?: boolean; device?: string[] }) =>
      options.gpu
        ? (await import("../rehearsal/command.js")).rehearse(daemon(), options)
        : (await import("../setup/doctor.js")).doctor(daemon(), await originOf(options), options),
    );

  const service = add("service", "print a systemd unit for the daemon, with instructions to install it", [
    "service > ~/.config/systemd/user/hotdesk.service",
    "service --system | sudo tee /etc/systemd/system/hotdesk.service",
  ]);
  withConfig(service)
    .option("--user", "print a user unit, which runs the daemon as you (default)")
    .addOption(
      new Option("--system", "print a system unit, which runs the daemon as root for all users").conflicts(
        "user",
      ),
    )
    .action(async (options: ConfigOptions & JsonFlag) =>
      (await import("../setup/service.js")).printService(await originOf(options), options),
    );

  add("init", "detect GPUs, engines and models, and write a starter config", ["init", "init /data/models"])
    .argument("[folders...]", "more folders to search for models")
    .option("--models-dir <folder>", "another folder to search for models")
    .option("-c, --config <file>", "the file to write (default: hotdesk.yaml)")
    .hook("preAction", () => useFetchedEngine())
    .action(async (folders: string[], options: ConfigOptions & JsonFlag) =>
      (await import("../setup/init.js")).init(folders.concat(options.modelsDir || []), options),
    );

  const backup = add("backup <file>", "copy the database to a file; this is safe while the daemon runs", [
    "backup hotdesk-backup.db",
  ]);
  backup.action(async (file: string, options: JsonFlag) => {
    const { home, remote } = daemon();
    if (remote)
      refuse("A backup can be made only on the daemon's own machine.", "Run it there, without HOTDESK_URL.");
    const path = resolve(expandHome(file));
    const bytes = (await import("../../store/backup.js")).backUp(home, path);
    print(options, { path, bytes }, () => `The database is backed up in ${path} (${formatBytes(bytes)}).`);
  });

  add("shutdown", "unload the models and stop the daemon; jobs and sessions keep running", [
    "shutdown",
    "shutdown --now",
  ])
    .option("--all", "also stop jobs, sessions and reservations, and empty the queue")
    .option("--now", "do not wait for models to finish their current requests")
    .action(async ({ json = false, ...body }: JsonFlag) => {
      const result = await (await import("../requests/local-daemon.js")).shutDown(daemon(), body);
      const list = (lead: string, ids: string[]) => (ids.length > 0 ? ` ${lead}: ${ids.join(", ")}.` : "");
      print(
        { json },
        result,
        ({ parked, unparked }) =>
          `hotdesk has shut down.${list("Unparked first, and running", unparked)}${list("Still parked, until the daemon starts again", parked)}`,
      );
    });
}
