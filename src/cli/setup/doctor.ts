/** `hotdesk doctor`. A daemon is asked for its own view, as its PATH, cgroup and config are what count. */
import { HotdeskError, isUnreachable } from "../../client/errors.js";
import type { Transport } from "../../client/transport.js";
import { plural } from "../../common/format.js";
import { messageOf } from "../../common/problem.js";
import { type Config, type ConfigOrigin, loadConfig } from "../../config/config.js";
import { type Diagnosis, diagnose } from "../../doctor/diagnose.js";
import { error, warning } from "../../doctor/finding.js";
import { CgroupParents } from "../../drivers/cgroups/parents.js";
import { Drivers } from "../../drivers/drivers.js";
import { peekAtRehearsals } from "../../store/rehearsals.js";
import { peekAtAttempts } from "../../store/store.js";
import { isSystemHome } from "../../system/home.js";
import { VERSION } from "../../system/version.js";
import type { JsonFlag } from "../commands/options.js";
import { FAILED } from "../exit-codes.js";
import { print, say } from "../output/print.js";
import { offlineState } from "./offline-state.js";

/** Longer than the daemon waits for a container runtime or a GPU tool. */
const DAEMON_TIMEOUT_MS = 60_000;

export async function doctor(
  daemon: Transport,
  origin: ConfigOrigin,
  options: JsonFlag & { config?: string },
) {
  const diagnosis = await diagnosisOf(daemon, origin);
  if (diagnosis.version !== VERSION) {
    const message = `This command is hotdesk ${VERSION}, and the daemon is a different version.`;
    const fix = "Restart the daemon. Jobs and sessions keep running.";
    diagnosis.findings.unshift({ area: "config", ...warning(message, fix) });
  }
  if (diagnosis.daemon && options.config)
    say(
      "A daemon is running, so doctor checks that daemon's config. To check another file, use `hotdesk check`.",
    );
  print(options, diagnosis, render);
  if (diagnosis.findings.some(({ level }) => level === "error")) process.exitCode = FAILED;
}

async function diagnosisOf(daemon: Transport, origin: ConfigOrigin): Promise<Diagnosis> {
  try {
    return await daemon.get("/doctor", AbortSignal.timeout(DAEMON_TIMEOUT_MS));
  } catch (cause) {
    const code = cause instanceof HotdeskError && cause.code;
    if (code === "unauthorized" || (code === "forbidden" && daemon.isShared)) throw cause;
    const own = await diagnoseOffline(daemon.home, origin);
    const finding = error(
      `The daemon does not answer: ${messageOf(cause)}`,
      "Run this as its user, or restart it.",
    );
    if (!isUnreachable(cause)) own.findings.unshift({ area: "config", ...finding });
    return own;
  }
}

async function diagnoseOffline(home: string, origin: ConfigOrigin): Promise<Diagnosis> {
  let config: Config;
  let configError: string | null = null;
  try {
    config = loadConfig(origin);
  } catch (cause) {
    configError = messageOf(cause);
    config = { ...loadConfig({ file: undefined }), recipes: [] };
  }
  const parents = new CgroupParents(`hotdesk-doctor-${process.pid}`);
  try {
    const drivers = new Drivers(home, parents);
    const state = await offlineState(config);
    await drivers.checkRuntimes();
    for (const { container } of config.recipes)
      if (container)
        state.runtimes.set(container.driver, drivers.runtimes[container.driver].connection.reading);
    return await diagnose({
      home,
      file: origin.file,
      config,
      configError,
      state,
      drivers,
      daemon: null,
      service: isSystemHome(home) ? config.users.service : null,
      asModel: (action) => action(),
      attempts: peekAtAttempts(home),
      rehearsals: peekAtRehearsals(home),
    });
  } finally {
    parents.close();
  }
}

function render({ daemon, findings }: Diagnosis): string {
  const lines = findings.flatMap(({ area, level, message, fix }, nth) => [
    ...(findings[nth - 1]?.area === area ? [] : [`\n${area}`]),
    `  ${level.padEnd(9)}${message.replaceAll("\n", `\n${" ".repeat(11)}`)}`,
    ...(fix ? [`${" ".repeat(11)}Fix: ${fix}`] : []),
  ]);
  const count = (level: string) =>
    plural(findings.filter((finding) => finding.level === level).length, level);
  const view = daemon
    ? "As the daemon sees this machine:"
    : "No daemon is running. As a daemon started from here would see this machine:";
  return [view, ...lines, `\n${count("error")}, ${count("warning")}.`].join("\n");
}
