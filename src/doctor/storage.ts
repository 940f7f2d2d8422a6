import { closeSync, constants, existsSync, openSync, statfsSync } from "node:fs";
import { dirname, join } from "node:path";
import { formatMib, shellWord } from "../common/format.js";
import { managedDevices } from "../core/index.js";
import { statOf } from "../engines/sizes/files.js";
import { listFolder } from "../system/proc.js";
import { mayAccess } from "../system/programs.js";
import { ownUser } from "../system/user.js";
import { type CheckResult, error, type Machine, ok, warning } from "./finding.js";

const LOW_MIB = { state: 1024, images: 10 * 1024 };

/** The folder itself, or where it would be made. */
const nearest = (path: string): string => (existsSync(path) ? path : nearest(dirname(path)));

const mayUse = (path: string): boolean => mayAccess(path, constants.R_OK | constants.W_OK);

/** Opens the file, as `access` would answer for root and not for the effective user. */
function mayRead(path: string): boolean {
  try {
    closeSync(openSync(path, constants.O_RDONLY | constants.O_NONBLOCK));
    return true;
  } catch {
    return false;
  }
}

export function checkPermissions({ home, file, config, state, service, asModel }: Machine): CheckResult {
  const { name } = ownUser();
  const own = [nearest(home), join(home, "hotdesk.db"), join(home, "logs"), join(home, "attempts")].filter(
    existsSync,
  );
  const barred = own.find((path) => !mayUse(path));
  const modeOf = (path: string | undefined) => (path ? (statOf(path)?.mode ?? 0) : 0);
  const nodes =
    managedDevices(state).length > 0
      ? (listFolder("/dev") ?? []).filter((node) => /^(kfd|nvidiactl)$/.test(node))
      : [];
  const files = config.recipes
    .flatMap((recipe) => recipe.files)
    .filter((path) => asModel(() => statOf(path) !== undefined && !mayRead(path)));
  return [
    barred
      ? error(
          `${name} cannot write to ${barred}.`,
          `Run \`sudo chown -R ${name} ${shellWord(home)}\`, or set HOTDESK_HOME.`,
        )
      : modeOf(home) & (service ? 0o066 : 0o077)
        ? warning(
            `Other users can access ${home}, which holds the environment of each job.`,
            `Run \`chmod ${service ? 711 : 700} ${shellWord(home)}\`.`,
          )
        : ok(
            `The state folder ${home} is private to ${name}${service ? `, except for its socket. Models and notify commands run as ${service}` : ""}.`,
          ),
    file &&
      modeOf(file) & 0o002 &&
      warning(
        `Anyone can write to ${file}, and so run commands as ${name}.`,
        `Run \`chmod o-w ${shellWord(file)}\`.`,
      ),
    file &&
      config.hasWrittenSecret &&
      modeOf(file) & 0o004 &&
      warning(
        `Anyone can read ${file}, which sets keys or a secret.`,
        `Run \`chmod o-r ${shellWord(file)}\`.`,
      ),
    ...nodes.map(
      (node) =>
        !mayUse(`/dev/${node}`) &&
        error(`${name} cannot open /dev/${node}.`, "Join the group that owns it, and log in again."),
    ),
    ...files.map((path) =>
      error(`${service ?? name} cannot read ${path}.`, `Run \`chmod +r ${shellWord(path)}\` as its owner.`),
    ),
  ];
}

function freeMibAt(path: string): number | undefined {
  try {
    const { bavail, bsize } = statfsSync(path);
    return Math.floor((bavail * bsize) / 2 ** 20);
  } catch {
    return undefined;
  }
}

export function checkDisk({ home, state, drivers }: Machine): CheckResult {
  const places = [
    {
      what: "the state folder",
      path: nearest(home),
      lowMib: LOW_MIB.state,
      fix: "Free some space, or set HOTDESK_HOME to a folder on another disk. hotdesk starts nothing new on a full disk.",
    },
    ...Object.values(drivers.runtimes).flatMap(({ name, imageFolder: path }) => {
      const fix = `A GPU image needs more than that. See what uses the space with \`${name} system df\`.`;
      return path ? { what: `${name}'s images`, path, lowMib: LOW_MIB.images, fix } : [];
    }),
  ];
  return [
    state.machineFault && error(state.machineFault.message, state.machineFault.hint),
    ...places.flatMap(({ what, path, lowMib, fix }) => {
      const freeMib = freeMibAt(path);
      const message = `The disk of ${what} has ${formatMib(freeMib ?? 0)} free.`;
      return freeMib === undefined ? [] : freeMib < lowMib ? warning(message, fix) : ok(message);
    }),
  ];
}
