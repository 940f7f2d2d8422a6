import { formatList, plural } from "../common/format.js";
import { nameOf } from "../core/index.js";
import { cgroupNameOf, isStandbyShell, namesOf } from "../drivers/drivers.js";
import { type Finding, type Machine, ok, warning } from "./finding.js";

export async function checkLeftovers(machine: Machine): Promise<Finding[]> {
  const { home, state, drivers, daemon, attempts } = machine;
  const hint = "Kill its remaining processes by hand. Its lease is released once they are gone.";
  const stuck = [...state.holders].flatMap((holder) =>
    holder.phase.name === "stuck"
      ? warning(`${nameOf(holder)} is stuck: ${holder.phase.obstacle}.`, hint)
      : [],
  );
  const ids = attempts.map(({ id }) => id);
  const inUse = new Set(attempts.flatMap(namesOf));
  const unwatched =
    !daemon &&
    ids.length > 0 &&
    warning(
      `The previous daemon left ${plural(ids.length, "lease")}: ${formatList(ids.slice(0, 10).map(String))}.`,
      "Run `hotdesk serve`, which takes them over.",
    );
  const strays = [...drivers.parents.populated(cgroupNameOf(home))]
    .filter(([name, pids]) => !inUse.has(name.replace(/-stop$/, "")) && !pids.every(isStandbyShell))
    .map(([, pids]) =>
      warning(
        `A workload that has ended left processes running: pid ${formatList(pids.slice(0, 5).map(String))}.`,
        "Kill them, or track them with `hotdesk adopt --pid`.",
      ),
    );
  const containers = await Promise.all(
    Object.values(drivers.runtimes).map(async (driver) => {
      const listed = driver.connection.reading.fault ? [] : await driver.list().catch(() => []);
      return listed
        .filter(({ token }) => !inUse.has(token))
        .map(({ id, name, isRunning }) =>
          warning(
            `The container ${name} ${isRunning ? "is running" : "is left over"} in ${driver.name}, and hotdesk has no record of it.`,
            `${daemon ? "Restart" : "Start"} the daemon, which ${isRunning ? "takes it over" : "removes it"}, or run \`${driver.name} rm -f ${id.slice(0, 12)}\`.`,
          ),
        );
    }),
  );
  const findings = [...stuck, ...(unwatched ? [unwatched] : []), ...strays, ...containers.flat()];
  return findings.length > 0 ? findings : [ok("Nothing is left over from earlier work.")];
}
