/** `hotdesk service`: a systemd unit for the daemon. */
import { fail } from "../../common/problem.js";
import { CGROUP_VARIABLE } from "../../system/cgroups.js";
import { isSystemHome, SYSTEM_HOME, stateFolder } from "../../system/home.js";
import { readText } from "../../system/proc.js";
import { USERADD } from "../../users/account.js";
import { selfArgv } from "../self.js";
import { commandsToSave, serviceEnvironment } from "./service-environment.js";

/** A unit of its own: systemd cannot start a service again whose cgroup still hands controllers down. */
const WORKLOADS = "hotdesk-workloads.service";

export interface SystemdUnit {
  path: string;
  unit: string;
  /** What starts it, once it is saved there. */
  commands: string[];
}

/** A unit file reads % and, in a command, $ even inside quotes. */
function quoted(word: string, isCommand: boolean): string {
  const escaped = word.replaceAll("%", "%%").replaceAll("$", () => (isCommand ? "$$" : "$"));
  return /^[\w%$=:,./+@-]+$/.test(escaped) ? escaped : JSON.stringify(escaped);
}

/** A `cmd` runs in the daemon's folder. This setting takes no quotes, so some names cannot be written in it. */
function workingDirectory(): string[] {
  const folder = process.cwd();
  return /\p{Cc}|[\s\\]$/u.test(folder) ? [] : [`WorkingDirectory=-${folder.replaceAll("%", "%%")}`];
}

export function unitOf(isSystem: boolean, serveArgs: string[], configFile: string | undefined): SystemdUnit {
  if (!isSystem && isSystemHome(stateFolder()))
    fail(
      "invalid_request",
      "A system-wide daemon is installed, and a second ledger would hand out the same GPUs.",
      "Use that one. `hotdesk service --system` prints its unit.",
    );
  const manager = isSystem ? "" : " --user";
  // Root is not to run what happens to be on a user's PATH.
  const { open, secret } = serviceEnvironment(
    isSystem ? {} : process.env,
    (configFile && readText(configFile)) ?? "",
  );
  const env = {
    [CGROUP_VARIABLE]: `../${WORKLOADS}`,
    HOTDESK_HOME: isSystem ? SYSTEM_HOME : stateFolder(),
    ...open,
  };
  const holder = `systemd-run${manager} --quiet --collect --unit=${WORKLOADS} -p Delegate=yes -p OOMPolicy=continue -p TasksMax=infinity sleep infinity`;
  const unit = [
    "[Unit]",
    "Description=hotdesk: models, sessions and jobs take turns on the GPUs",
    "# So that when the machine goes down, the daemon stops first, and takes no job for failed.",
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
  return isSystem
    ? {
        unit,
        path: "/etc/systemd/system/hotdesk.service",
        commands: [`sudo ${USERADD}`, "sudo systemctl daemon-reload", "sudo systemctl enable --now hotdesk"],
      }
    : {
        unit,
        path: "~/.config/systemd/user/hotdesk.service",
        commands: [
          ...commandsToSave(secret, "~/.config/hotdesk"),
          "loginctl enable-linger",
          "systemctl --user daemon-reload",
          "systemctl --user enable --now hotdesk",
        ],
      };
}
