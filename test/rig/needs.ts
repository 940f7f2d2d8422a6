// What some tests need from the machine. Without it they are skipped with the reason; in CI they fail.
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, rmdirSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";

export function need(context, found, reason) {
  if (found) return found;
  if (process.env.CI) throw new Error(`Required in CI: ${reason}`);
  return context.skip(reason);
}

export const needRoot = (context) =>
  need(context, process.getuid() === 0, "only root can become another user");

export function needProgram(context, name) {
  const found = process.env.PATH.split(delimiter)
    .map((folder) => join(folder, name))
    .find(existsSync);
  return need(context, found, `${name} is not on the PATH`);
}

/** A folder of other people's files, which are not part of the project. */
export function needShared(context, part) {
  const folder = join(
    process.env.HOTDESK_TEST_SHARED ?? fileURLToPath(new URL("../../../shared", import.meta.url)),
    part,
  );
  return need(context, existsSync(folder) && folder, `${part} is not there (HOTDESK_TEST_SHARED)`);
}

let made = 0;

/** A new cgroup below this process's own, in the unified hierarchy, or nothing if none can be made. */
function makeCgroup(desk) {
  try {
    const mount = readFileSync("/proc/mounts", "utf8").match(/^\S+ (\S+) cgroup2 /m)[1];
    const own = readFileSync("/proc/self/cgroup", "utf8").match(/^0::(.*)$/m)[1];
    const path = join(mount, own, `hotdesk-test-${process.pid}-${made++}`);
    mkdirSync(path);
    desk.cleanUps.push(() => rmdirSync(path));
    execFileSync("/bin/sh", ["-c", 'echo $$ >"$0/cgroup.procs"', path], { stdio: "ignore" });
    return path;
  } catch {
    return undefined;
  }
}

export const needCgroup = (context, desk) => need(context, makeCgroup(desk), "this user cannot make cgroups");

/** Serves where the daemon can make cgroups, or inside one that the kernel lets have no children. */
export async function serveWith(context, desk, { cgroups }) {
  const path = makeCgroup(desk);
  if (cgroups) need(context, path, "this user cannot make cgroups");
  else if (path) writeFileSync(join(path, "cgroup.max.descendants"), "0");
  await desk.serve([], path ? ["/bin/sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', path] : []);
  await desk.api("/status");
  return desk;
}

/** What runs the daemon as a user who may make no cgroup. It may still read the build, wherever that is. */
export function asNobody(context, desk) {
  needRoot(context);
  execFileSync("chown", ["-R", "65534:65534", desk.folder]);
  const reads = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"];
  return [needProgram(context, "setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups", ...reads];
}

/** A file among the drivers' own headers and libraries, which .ci/run fetches. */
export function needDriverFile(context, path) {
  const file = join(process.env.HOTDESK_TEST_DRIVERS ?? "/nonexistent", path);
  return need(context, existsSync(file) && file, `${path} is not there (HOTDESK_TEST_DRIVERS)`);
}
