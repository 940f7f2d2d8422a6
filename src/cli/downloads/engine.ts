/** `hotdesk engine`: fetches and removes llama.cpp's own release. */
import { refuse } from "../../client/errors.js";
import type { Transport } from "../../client/transport.js";
import { fail } from "../../common/problem.js";
import { fetchEngine, removeEngine } from "../../downloads/engine-install.js";
import { fetchedEngineFolder, installedLlamaServer } from "../../downloads/fetched-engine.js";
import { type BuildKind, driverWarningFor } from "../../downloads/llama-builds.js";
import { readGpus } from "../../hardware/gpus.js";
import { SystemTools } from "../../hardware/tools.js";
import type { JsonFlag } from "../commands/options.js";
import { note, print } from "../output/print.js";
import { withProgress } from "./progress-display.js";

export interface EngineFlags extends JsonFlag {
  system?: boolean;
  build?: BuildKind;
}

function folderFor(daemon: Transport, { system = daemon.isShared }: EngineFlags): string {
  if (daemon.remote)
    refuse("The engine is on the daemon's own machine.", "Run this there, without HOTDESK_URL.");
  if (system && process.getuid?.() !== 0)
    fail("forbidden", "Only root may change a system-wide daemon's engine.", "Run this with sudo.");
  // The models' user has to be able to read it, whatever root's umask is.
  if (system) process.umask(0o022);
  return fetchedEngineFolder(system);
}

export async function fetchCommand(daemon: Transport, flags: EngineFlags): Promise<void> {
  const folder = folderFor(daemon, flags);
  const { devices, faults } = await readGpus(new SystemTools());
  for (const { message } of faults) note(`${message} Once that is fixed, run \`hotdesk engine fetch\`.`);
  const platform = { os: process.platform, arch: process.arch, devices };
  const { build, isNew } = await withProgress((reporter) =>
    fetchEngine(folder, flags.build, platform, reporter),
  );
  const warning = driverWarningFor(build, platform);
  if (warning) note(warning);
  const installed = installedLlamaServer(folder);
  if (installed) note(`${installed} is on the PATH, so hotdesk uses that instead of this download.`);
  print(flags, { build, folder, changed: isNew }, () =>
    isNew
      ? `llama.cpp ${build} is in ${folder}. \`hotdesk engine fetch\` updates it, and \`hotdesk engine remove\` deletes it.`
      : `llama.cpp ${build} is up to date.`,
  );
}

export async function removeCommand(daemon: Transport, flags: EngineFlags): Promise<void> {
  const folder = folderFor(daemon, flags);
  const build = (await removeEngine(folder, { onNote: note })) ?? null;
  print(flags, { build, folder }, () =>
    build
      ? `llama.cpp ${build} is removed.`
      : "There is nothing to remove: hotdesk has not downloaded llama.cpp.",
  );
}
