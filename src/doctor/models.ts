import { shellWord } from "../common/format.js";
import { missingHooks } from "../config/notify.js";
import { unknownUsersIn } from "../config/unknown-users.js";
import { prospectOf } from "../core/index.js";
import { missingPart, obstacleTo } from "../daemon/launch/prepare.js";
import type { Recipe } from "../engines/recipe.js";
import { weigh } from "../engines/sizes/weights.js";
import { type Address, formatAddress, listenError } from "../system/ports.js";
import { findProgram } from "../system/programs.js";
import { error, type Finding, type Machine, ok, warning } from "./finding.js";

export async function checkConfig({ file, config, configError, daemon }: Machine): Promise<Finding[]> {
  const fix = `Correct ${file ?? "the config"}.`;
  const consequence = daemon
    ? "The daemon keeps using the last valid config."
    : "The other checks use the default settings.";
  if (configError) return [error(configError, `${fix} ${consequence}`)];
  return [
    ok(file ? `${file} is valid.` : "There is no config file, so the defaults apply."),
    ...[...config.warnings, ...(await unknownUsersIn(config))].map((message) => warning(message, fix)),
    ...missingHooks(config.notify).map((message) => error(message, "Give its full path.")),
  ];
}

export const checkModels = (machine: Machine): Promise<Finding[]> =>
  Promise.all(machine.config.recipes.map((recipe) => checkModel(machine, recipe)));

async function checkModel({ state, drivers, asModel }: Machine, recipe: Recipe): Promise<Finding> {
  const { spec, container, argv, env, cwd } = recipe;
  const runtime = container && drivers.runtimes[container.driver];
  const fault = runtime?.connection.reading.fault;
  const problem = asModel(() => missingPart(recipe)) ?? prospectOf(state, spec.name).problem;
  if (problem) return (problem.code === "paused" ? warning : error)(problem.message, problem.hint);
  if (fault) return error(`${spec.name} cannot start: ${fault.message}`, fault.hint);
  // A daemon's config names only the repository, and its state has the files that were found for that.
  const toDownload = recipe.hub?.isRequired && recipe.files.length === 0 ? recipe.hub : undefined;
  if (toDownload && !state.models.get(spec.name)?.weights.mappedMib)
    return warning(
      `${spec.name} has to wait for the download of ${toDownload.repository} at its first request.`,
      `Run \`hotdesk load ${shellWord(spec.name)}\` now.`,
    );
  const damage = toDownload ? undefined : asModel(() => weigh(recipe)).damage;
  if (damage) return warning(`${spec.name}: ${damage.cause}.`, "Download it again, or set its `vram`.");
  if (!container || !runtime)
    return ok(`${spec.name} has its files, and runs ${findProgram(argv[0] ?? "", env.PATH, cwd)}.`);
  const { driver, image } = container;
  return (await runtime.hasImage(image).catch(() => false))
    ? ok(`${spec.name} has its files, and ${driver} has ${image}.`)
    : warning(
        `${spec.name} has to wait for ${image} at its first request.`,
        `Run \`${driver} pull ${shellWord(image)}\` now.`,
      );
}

async function checkAddress(address: Address): Promise<Finding> {
  const code = await listenError(address);
  if (!code) return ok(`${formatAddress(address)} is free for the gateway.`);
  const cause = code === "EADDRINUSE" ? "something else listens there" : code;
  return error(
    `The gateway cannot listen at ${formatAddress(address)}: ${cause}.`,
    "Stop that, or choose another address with `listen`.",
  );
}

export async function checkPorts({ config, state, daemon, asModel }: Machine): Promise<Finding[]> {
  const urls = daemon?.listen.join(", ");
  const gateway = daemon
    ? [ok(urls ? `The gateway listens at ${urls}.` : "The daemon has no gateway.")]
    : await Promise.all(config.listen.map(checkAddress));
  const fixed = config.recipes.filter(
    (recipe) => recipe.spec.address !== null && !asModel(() => missingPart(recipe)),
  );
  const taken = await Promise.all(fixed.map((recipe) => obstacleTo(recipe, state, asModel)));
  return [...gateway, ...taken.flatMap((problem) => (problem ? error(problem.message, problem.hint) : []))];
}
