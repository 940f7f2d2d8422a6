import { formatList, plural } from "../common/format.js";
import { nameOf } from "../core/index.js";
import { cgroupNameOf } from "../drivers/drivers.js";
import { type Finding, type Machine, ok, warning } from "./finding.js";

export async function checkLeftovers(machine: Machine): Promise<Finding[]> {
  const { home, state, drivers, daemon, attempts } = machine;
  const hint = "End what is left by hand. Its lease is released once it is gone.";
  const stuck = [...state.holders].flatMap((holder) =>
    holder.phase.name === "stuck"
      ? warning(`${nameOf(holder)} is stuck: ${holder.phase.obstacle}.`, hint)
      : [],
  );
  const ids = [...attempts.values()];
  const unwatched =
    !daemon &&
    ids.length > 0 &&
    warning(
      `The last daemon left ${plural(ids.length, "lease")}, of ${formatList(ids.slice(0, 10).map(String))}.`,
      "Run `hotdesk serve`, which takes them over.",
    );
  const strays = [...drivers.parents.populated(cgroupNameOf(home))]
    .filter(([token]) => !attempts.has(token.replace(/-stop$/, "")))
    .map(([, pids]) =>
      warning(
        `A lease that is over has left pid ${formatList(pids.slice(0, 5).map(String))}.`,
        "End it, or count it with `hotdesk adopt --pid`.",
      ),
    );
  const containers = await Promise.all(
    Object.values(drivers.runtimes).map(async (driver) => {
      const listed = driver.connection.reading.fault ? [] : await driver.list().catch(() => []);
      return listed
        .filter(({ token }) => !attempts.has(token))
        .map(({ id, name, isRunning }) =>
          warning(
            `The container ${name} ${isRunning ? "runs" : "is kept"} in ${driver.name}, with no record.`,
            `${daemon ? "Restart" : "Start"} the daemon, which ${isRunning ? "puts it on the ledger" : "removes it"}, or run \`${driver.name} rm -f ${id.slice(0, 12)}\`.`,
          ),
        );
    }),
  );
  const findings = [...stuck, ...(unwatched ? [unwatched] : []), ...strays, ...containers.flat()];
  return findings.length > 0 ? findings : [ok("Nothing is left over from earlier work.")];
}
