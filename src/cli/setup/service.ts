import { resolve } from "node:path";
import { refuse } from "../../client/errors.js";
import { type ConfigOrigin, loadConfig } from "../../config/config.js";
import { readConfigText } from "../../config/source.js";
import { CGROUP_VARIABLE } from "../../system/cgroups.js";
import { expandHome, isSystemHome, SYSTEM_HOME, stateFolder } from "../../system/home.js";
import { tryGet } from "../../system/try.js";
import { USERADD } from "../../users/account.js";
import { requireOwnConfig } from "../../users/trust.js";
import { note, print } from "../output/print.js";
import { selfArgv } from "../self.js";
import { commandsToSave, serviceEnvironment } from "./service-environment.js";

/** Workloads have a unit of their own: systemd cannot start a service again whose cgroup still hands controllers down. */
const WORKLOADS = "hotdesk-workloads.service";

export function printService(origin: ConfigOrigin, options: { config?: string; json?: boolean }): void {
  const { file, isFound, modelsDir, isSystem = false } = origin;
  // A unit that names a config which cannot be read would only fail over and over.
  if (options.config) loadConfig(origin);
  // The daemon trusts a config that its unit names.
  if (isFound && file !== undefined && !isSystem) requireOwnConfig(file);
  const config = file !== undefined && (!isSystem || options.config) ? ["--config", file] : [];
  const models = modelsDir === undefined ? [] : ["--models-dir", resolve(expandHome(modelsDir))];
  const service = unitOf(isSystem, [...config, ...models], file);
  print(options, service, ({ unit }) => unit);
  if (!options.json) note(`Save this as ${service.path}, and run:\n  ${service.commands.join("\n  ")}`);
}

/** A unit file reads % and, in a command, $ even inside quotes. */
function quoted(word: string, isCommand: boolean): string {
  const escaped = word.replaceAll("%", "%%").replaceAll("$", () => (isCommand ? "$$" : "$"));
  return /^[\w%$=:,./+@-]+$/.test(escaped) ? escaped : JSON.stringify(escaped);
}

/** A `cmd` runs in the daemon's folder. WorkingDirectory takes no quotes, so some names cannot be written in it. */
function workingDirectory(): string[] {
  const folder = process.cwd();
  return /\p{Cc}|[\s\\]$/u.test(folder) ? [] : [`WorkingDirectory=-${folder.replaceAll("%", "%%")}`];
}

/** The unit, where to save it, and the commands that then start it. */
function unitOf(isSystem: boolean, serveArgs: string[], configFile: string | undefined) {
  if (!isSystem && isSystemHome(stateFolder()))
    refuse(
      "A system-wide daemon is installed, and a second daemon would hand out the same GPUs.",
      "Use that one. `hotdesk service --system` prints its unit.",
    );
  const manager = isSystem ? "" : " --user";
  const configText = (configFile && tryGet(() => readConfigText(configFile, false))) ?? "";
  // Root must not run what happens to be on a user's PATH.
  const { open, secret } = serviceEnvironment(isSystem ? {} : process.env, configText);
  const home = isSystem ? SYSTEM_HOME : stateFolder();
  const env = { [CGROUP_VARIABLE]: `../${WORKLOADS}`, HOTDESK_HOME: home, ...open };
  const holder = `systemd-run${manager} --quiet --collect --unit=${WORKLOADS} -p Delegate=yes -p OOMPolicy=continue -p TasksMax=infinity sleep infinity`;
  const unit = [
    "[Unit]",
    "Description=hotdesk: models, sessions and jobs take turns on the GPUs",
    "# This order stops the daemon first when the machine shuts down, so that it does not count jobs as failed.",
    `After=${WORKLOADS}${isSystem ? " network.target docker.service" : ""}`,
    "",
    "[Service]",
    "# Workloads run in a delegated cgroup that is not this unit's, and so outlive its restart.",
    `ExecStartPre=/bin/sh -c 'systemctl${manager} --quiet is-active ${WORKLOADS} || ${holder}'`,
    `ExecStart=${[...selfArgv(), "serve", ...(isSystem ? ["--system"] : []), ...serveArgs].map((word) => quoted(word, true)).join(" ")}`,
    "ExecReload=/bin/sh -c 'kill -HUP $MAINPID'",
    ...(isSystem ? [] : workingDirectory()),
    ...Object.entries(env).map(([name, value]) => `Environment=${quoted(`${name}=${value}`, false)}`),
    `# Every user can read a unit, so keys and secrets go into this file${secret.length > 0 ? `: ${secret.join(", ")}` : ""}.`,
    `EnvironmentFile=-${isSystem ? "/etc" : "%E"}/hotdesk/environment`,
    ...(isSystem
      ? ["User=root", "StateDirectory=hotdesk", "StateDirectoryMode=0711", "LimitMEMLOCK=infinity"]
      : []),
    "Restart=on-failure",
    "RestartSec=2",
    "# Where no cgroup can be delegated, workloads stay in this one, and are left alone all the same.",
    "KillMode=process",
    "OOMPolicy=continue",
    "# Requests in flight get `sharing.drain`.",
    "TimeoutStopSec=6min",
    "",
    "[Install]",
    `WantedBy=${isSystem ? "multi-user" : "default"}.target`,
  ].join("\n");
  if (isSystem) {
    const commands = [
      `sudo ${USERADD}`,
      "sudo systemctl daemon-reload",
      "sudo systemctl enable --now hotdesk",
    ];
    return { unit, path: "/etc/systemd/system/hotdesk.service", commands };
  }
  const commands = [
    ...commandsToSave(secret, "~/.config/hotdesk"),
    "loginctl enable-linger",
    "systemctl --user daemon-reload",
    "systemctl --user enable --now hotdesk",
  ];
  return { unit, path: "~/.config/systemd/user/hotdesk.service", commands };
}
