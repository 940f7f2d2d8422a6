// Looks at a workload's processes from outside, whichever driver runs them.
import { readdirSync, readFileSync } from "node:fs";

function read(pid, file) {
  try {
    return readFileSync(`/proc/${pid}/${file}`, "latin1");
  } catch {
    return "";
  }
}

/** Those of the workload `id` of this desk. Its work has to be given RIG_FOLDER. */
export const pidsOf = (desk, id) =>
  readdirSync("/proc")
    .filter((pid) => {
      const env = /^\d+$/.test(pid) ? read(pid, "environ").split("\0") : [];
      return env.includes(`RIG_FOLDER=${desk.folder}`) && env.includes(`HOTDESK_ID=${id}`);
    })
    .map(Number);

export const commandOf = (pid) => read(pid, "cmdline").replaceAll("\0", " ").trim();

export function cpuMsOf(pid) {
  const [user, system] = read(pid, "stat").split(") ")[1].split(" ").slice(11, 13).map(Number);
  return (user + system) * 10;
}
