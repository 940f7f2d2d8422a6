/** A daemon's start-up messages: where it serves, what it found, and what will not work. */

import type { ControlAddress } from "./api/control-address.js";
import { plural, shellWord } from "./common/format.js";
import type { Config, ConfigOrigin } from "./config/config.js";
import { labelOf, managedDevices, straySelectors } from "./core/index.js";
import type { Daemon } from "./daemon/daemon.js";
import { missingPart } from "./daemon/launch/prepare.js";
import { LLAMA_SERVER } from "./downloads/fetched-engine.js";
import { findProgram } from "./system/programs.js";
import { VERSION } from "./system/version.js";

interface StartedDaemon {
  daemon: Daemon;
  control: ControlAddress;
  listen: string[];
  home: string;
  origin: ConfigOrigin;
  config: Config;
}

export const summaryOf = ({ daemon, listen }: StartedDaemon): string =>
  `${plural(daemon.recipes.length, "model")} on ${listen.join(", ") || "its control socket only"}`;

export function warnOfStraySelectors({ state, parts }: Daemon): void {
  for (const message of straySelectors(state)) parts.journal.warn(message);
}

/** Advice for a daemon with no model. `--models-dir` is watched, but the usual folders are read only at the start. */
function nextSteps({ modelsDir, file }: ConfigOrigin): string {
  // Under `npm start` there may be no `hotdesk` command yet.
  const command = findProgram("hotdesk") ? "hotdesk" : `node ${shellWord(process.argv[1] ?? "")}`;
  const ownFile = modelsDir
    ? `Put a .gguf file into ${modelsDir}. It is available at once, under its file name.`
    : file
      ? `Add it under \`models:\` in ${file}. It is available at once.`
      : "Put a .gguf file into ~/models, and start hotdesk again. It is then available under its file name.";
  const steps = [
    ...(findProgram(LLAMA_SERVER) ? [] : [`Fetch llama.cpp: \`${command} engine fetch\`.`]),
    `Download a model: \`${command} pull ggml-org/gemma-3-1b-it-GGUF\`. It is available at once.\n     Have one already? ${ownFile}`,
  ];
  return [
    `There is no model yet, but jobs can run: try \`${command} run -- echo hello\`. To serve a model:`,
    ...steps.map((step, nth) => `  ${nth + 1}. ${step}`),
  ].join("\n");
}

export async function greet(serving: StartedDaemon): Promise<void> {
  const { daemon, control, listen, home, origin, config } = serving;
  const { journal } = daemon.parts;
  if (control.listening)
    journal.write(`The dashboard is at ${control.listening}/ui/. Open it with \`hotdesk ui\`.`);
  journal.write(
    `hotdesk is serving ${summaryOf(serving)} (config: ${origin.file ?? "none"}, state: ${home}, version: ${VERSION})`,
  );
  if (config.comesFromLlamaSwap && listen.length > 0 && !listen.some((url) => url.endsWith(":8080")))
    journal.write(
      `llama-swap listens on port 8080 of every interface, and hotdesk does not: point its clients at ${listen[0]}, or set \`listen\` and \`apiKeys\`.`,
    );
  if (daemon.recipes.length === 0 && listen.length > 0) journal.write(nextSteps(origin));
  const offered = listen.length > 0 ? daemon.recipes : [];
  const problems = offered.flatMap((recipe) => daemon.parts.users.asService(() => missingPart(recipe)) ?? []);
  if (problems[0])
    journal.warn(
      `${problems[0].message} ${problems[0].hint}${problems.length > 1 ? ` \`hotdesk doctor\` lists all ${problems.length} models that cannot start.` : ""}`,
    );
  const { lacks } = daemon.parts.drivers.parents;
  if (lacks.tree)
    journal.warn(
      "No cgroup can be created here, so hotdesk tracks child processes by their parents and environment, and may miss some.",
    );
  if (lacks.memory ?? lacks.cpu)
    journal.warn("--memory or --cpus cannot be enforced outside containers here. `hotdesk doctor` says why.");
  if (process.env.CUDA_VISIBLE_DEVICES !== undefined)
    journal.warn(
      "CUDA_VISIBLE_DEVICES does not limit hotdesk. To keep it off a GPU, set gpus.exclude in the config.",
    );
  await daemon.firstReading();
  const { state } = daemon;
  for (const { message } of state.faults) journal.warn(message);
  warnOfStraySelectors(daemon);
  const devices = managedDevices(state).map((device) => `${labelOf(device)} (${device.name})`);
  if (devices.length > 0) journal.write(`Found ${devices.join(", ")}.`);
  else if (state.faults.length === 0) journal.write("Found no GPU, so models run in host memory.");
}
