/** `hotdesk check`: the config as the daemon would take it. It needs no daemon, and starts nothing. */
import { sizeJson, ttlSeconds } from "../../api/machine-view.js";
import { formatDuration, plural, shellWord } from "../../common/format.js";
import { type Config, type ConfigOrigin, loadConfig } from "../../config/config.js";
import { unknownUsersIn } from "../../config/unknown-users.js";
import { describeCaps, type Mount, type State, setsThatFit } from "../../core/index.js";
import { PORT } from "../../engines/engine.js";
import type { Recipe } from "../../engines/recipe.js";
import { formatAddress } from "../../system/ports.js";
import { findProgram } from "../../system/programs.js";
import { note, print, table } from "../output/print.js";
import { describeSize, renderTogether, startProblems } from "./check-sizes.js";
import { offlineState } from "./offline-state.js";

const mountText = ({ source, target, readOnly }: Mount): string =>
  [source, ...(target === source ? [] : [target]), ...(readOnly ? ["ro"] : [])].join(":");

function recipeJson(recipe: Recipe, state: State) {
  const { claim, pinned, preload } = recipe.spec;
  const percent = typeof claim.vram === "object" ? claim.vram?.percent : undefined;
  return {
    argv: recipe.argv,
    env: recipe.env,
    proxy: recipe.proxy,
    check_endpoint: recipe.checkEndpoint ?? "none",
    ttl_seconds: ttlSeconds(recipe),
    aliases: recipe.aliases,
    ...sizeJson(state, recipe),
    estimate_mib: state.models.get(recipe.spec.name)?.weights.estimate?.parts ?? null,
    vram_percent: percent ?? null,
    device: claim.selectors,
    stop_argv: recipe.stopArgv,
    driver: recipe.container?.driver ?? "process",
    image: recipe.container?.image ?? null,
    mounts: recipe.container?.mounts.map(mountText) ?? [],
    pinned,
    preload,
  };
}

const commandLine = (argv: string[]): string =>
  argv.map((word) => (word === PORT ? word : shellWord(word))).join(" ");

function renderRecipe(recipe: Recipe, state: State): string {
  const { spec, argv, env, proxy, checkEndpoint, stopArgv, aliases, container } = recipe;
  const fields = {
    command: commandLine(argv),
    socket:
      recipe.mayUseSocket && recipe.engine?.socketFlag && !container
        ? "a private one takes the place of --host and --port, at each launch"
        : null,
    image: container && `${container.image} (${container.driver})`,
    mounts: container?.mounts.map(mountText).join(", "),
    stop: stopArgv && commandLine(stopArgv),
    env: Object.keys(env).join(", "),
    ready: checkEndpoint === null ? `when ${proxy} accepts connections` : proxy + checkEndpoint,
    size: describeSize(recipe, state),
    aliases: aliases.join(", "),
    stays: [
      spec.pinned && "pinned",
      spec.preload && "preloaded",
      spec.sleep && "asleep when its room is wanted",
      spec.ttlMs < Infinity && `until idle for ${formatDuration(spec.ttlMs)}`,
    ]
      .filter(Boolean)
      .join(", "),
  };
  return `${spec.name}\n${table(Object.entries(fields).flatMap(([name, value]) => (value ? [[`  ${name}`, value]] : [])))}`;
}

function renderUsers({ users: { admins, containers }, settings: { caps, capsFor } }: Config): string {
  const rows = [
    ["admins", admins.join(", ")],
    ["containers", containers.join(", ")],
    ["caps", describeCaps(caps)],
    ...[...capsFor].map(([name, own]) => [`caps for ${name}`, describeCaps(own) || "none"]),
  ];
  return table(rows.filter(([, text]) => text));
}

export async function check(origin: ConfigOrigin, options: { json?: boolean }): Promise<void> {
  const config = loadConfig(origin);
  const { recipes, listen, notify, fleet } = config;
  const state = await offlineState(config);
  const together = setsThatFit(state);
  const missing = [
    ...state.faults.map(({ message }) => message),
    ...recipes.flatMap((recipe) => startProblems(recipe, state)),
  ];
  for (const { name, to } of notify) {
    if ("argv" in to && !findProgram(to.argv[0] ?? "", undefined, to.cwd))
      missing.push(`notify ${name}: ${to.argv[0]} cannot be found or run. Give its full path.`);
  }
  const report = {
    file: origin.file ?? null,
    listen: listen.map(formatAddress),
    models: Object.fromEntries(recipes.map((recipe) => [recipe.spec.name, recipeJson(recipe, state)])),
    fit_together: together.sets,
    notify: notify.map(({ name, on }) => ({ name, on })),
    fleet: fleet ? { name: fleet.name, valkey: new URL(fleet.url).host, advertise: fleet.advertise } : null,
    warnings: [...config.warnings, ...(await unknownUsersIn(config)), ...missing],
  };
  const summary = `${report.file ?? "No config file"}: ${plural(recipes.length, "model")}, on ${report.listen.join(", ")}`;
  const targets = notify.map(({ name, on }) => `notify ${name} on ${on.join(", ") || "nothing"}`).join("\n");
  print(options, report, () =>
    [
      summary,
      ...recipes.map((recipe) => renderRecipe(recipe, state)),
      renderTogether(together, recipes.length),
      targets,
      report.fleet && `in a fleet as ${report.fleet.name}, on Valkey at ${report.fleet.valkey}`,
      renderUsers(config),
    ]
      .filter(Boolean)
      .join("\n\n"),
  );
  if (!options.json) for (const warning of report.warnings) note(`warning: ${warning}`);
}
