/** `hotdesk check`: shows the config as a daemon would take it, with no daemon and without starting anything. */
import { fallbackName, sizeJson, ttlSeconds } from "../../api/views/machine.js";
import { formatDuration, formatMib, plural, shellWord } from "../../common/format.js";
import { type Config, type ConfigOrigin, loadConfig } from "../../config/config.js";
import { missingHooks } from "../../config/notify.js";
import { unknownUsersIn } from "../../config/unknown-users.js";
import {
  claimFor,
  describeCaps,
  describeClaim,
  type Mount,
  prospectOf,
  type State,
  setsThatFit,
} from "../../core/index.js";
import { missingPart } from "../../daemon/launch/prepare.js";
import { PORT } from "../../engines/engine.js";
import type { Recipe } from "../../engines/recipe.js";
import { weigh } from "../../engines/sizes/weights.js";
import { formatAddress } from "../../system/ports.js";
import { serviceAccount } from "../../users/users.js";
import { joinPresent, note, print } from "../output/print.js";
import { fieldTable, table } from "../output/table.js";
import { offlineState } from "./offline-state.js";

const MAX_SETS_SHOWN = 12;

function describeSize(recipe: Recipe, state: State): string {
  const { demand } = prospectOf(state, recipe.spec.name);
  const { weights, damage } = weigh(recipe);
  const { estimate } = weights;
  const source = sizeJson(state, recipe).size_source;
  const inAll = estimate && `about ${formatMib(estimate.sharedMib + estimate.eachMib)}`;
  if (source === "config") return `${describeClaim(recipe.spec.claim)}, from the config`;
  if (source === "unknown" && damage) return "not known: see the warning";
  if (source === "unknown")
    return `${inAll ? `${inAll} on GPUs that it chooses` : "not known"}, and measured at its first load`;
  const claim = demand && claimFor(demand);
  const size = claim?.memoryMib === null ? "all of the host's memory" : claim ? describeClaim(claim) : inAll;
  if (source === "measured") return `${size}, as measured`;
  const parts = Object.entries(estimate?.parts ?? {}).flatMap(([part, mib]) =>
    mib > 0 ? `${part} ${formatMib(mib)}` : [],
  );
  return `${size}, estimated from its files (${parts.join(", ")})`;
}

/** Why the model would not start, or might not. */
function startProblems(recipe: Recipe, state: State): string[] {
  const { problem: refusal } = prospectOf(state, recipe.spec.name);
  const problems = [missingPart(recipe), refusal].flatMap((one) => (one ? `${one.message} ${one.hint}` : []));
  const cause = weigh(recipe).damage?.cause;
  if (cause && !problems.some((text) => text.includes(cause)))
    problems.push(`${recipe.spec.name}: ${cause}.`);
  return problems;
}

function renderTogether({ sets, isAll }: ReturnType<typeof setsThatFit>, count: number): string {
  if (count < 2) return "";
  if (sets.length === 0)
    return "These run one at a time: no two are known to fit together, or the config keeps them apart.";
  if (sets[0]?.length === count) return "All of these fit together.";
  const shown = sets.slice(0, MAX_SETS_SHOWN).map((set) => `  ${set.join(" + ")}`);
  const hasMore = !isAll || sets.length > MAX_SETS_SHOWN;
  return joinPresent("\n", ["These fit together:", ...shown, hasMore && "  and more"]);
}

const mountText = ({ source, target, readOnly }: Mount): string =>
  joinPresent(":", [source, target !== source && target, readOnly && "ro"]);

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
    context: recipe.facts.context ?? null,
    capabilities: recipe.facts.capabilities ?? [],
    fallback: fallbackName(recipe),
  };
}

const commandLine = (argv: string[]): string =>
  argv.map((word) => (word === PORT ? word : shellWord(word))).join(" ");

function renderRecipe(recipe: Recipe, state: State): string {
  const { spec, argv, env, proxy, checkEndpoint, stopArgv, aliases, container, facts } = recipe;
  const fields = {
    command: commandLine(argv),
    socket:
      recipe.mayUseSocket && recipe.engine?.socketFlag && !container
        ? "a private socket replaces --host and --port at each launch"
        : null,
    image: container && `${container.image} (${container.driver})`,
    mounts: container?.mounts.map(mountText).join(", "),
    stop: stopArgv && commandLine(stopArgv),
    env: Object.keys(env).join(", "),
    ready: checkEndpoint === null ? `when ${proxy} accepts connections` : proxy + checkEndpoint,
    size: describeSize(recipe, state),
    download: recipe.hub && facts.bytes === null ? `${spec.download}, before its first load` : null,
    context:
      facts.context &&
      `${facts.context} tokens${recipe.autoContext === "fit" ? ` (auto; its own length is ${facts.trainedContext ?? "not known"})` : ""}`,
    serves: facts.capabilities?.join(", "),
    fallback: fallbackName(recipe),
    aliases: aliases.join(", "),
    stays: joinPresent(", ", [
      spec.pinned && "pinned",
      spec.preload && "preloaded",
      spec.sleep && "asleep when its memory is needed",
      spec.ttlMs < Infinity && `until idle for ${formatDuration(spec.ttlMs)}`,
    ]),
  };
  return `${spec.name}\n${fieldTable(fields, "  ")}`;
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
  if (origin.isSystem) await serviceAccount(config.users.service);
  const state = await offlineState(config, origin.isSystem);
  const { recipes, listen, notify, fleet } = config;
  const { remotes, selectors } = config.gateway.routing;
  const together = setsThatFit(state);
  const problems = [
    ...state.faults.map(({ message }) => message),
    ...recipes.flatMap((recipe) => startProblems(recipe, state)),
    ...missingHooks(notify).map((message) => `${message} Give its full path.`),
  ];
  const report = {
    file: origin.file ?? null,
    listen: listen.map(formatAddress),
    models: Object.fromEntries(recipes.map((recipe) => [recipe.spec.name, recipeJson(recipe, state)])),
    remote_models: Object.fromEntries(
      remotes.map(({ name, url, remoteName, aliases }) => [
        name,
        { host: new URL(url).host, model: remoteName, aliases },
      ]),
    ),
    fit_together: together.sets,
    notify: notify.map(({ name, on }) => ({ name, on })),
    fleet: fleet ? { name: fleet.name, valkey: new URL(fleet.url).host, advertise: fleet.advertise } : null,
    warnings: [...config.warnings, ...(await unknownUsersIn(config)), ...problems],
  };
  const summary = `${report.file ?? "No config file"}: ${plural(recipes.length, "model")}, on ${report.listen.join(", ")}`;
  const targets = notify.map(({ name, on }) => `notify ${name} on ${on.join(", ") || "nothing"}`).join("\n");
  const sections = [
    summary,
    ...recipes.map((recipe) => renderRecipe(recipe, state)),
    remotes.map(({ name, url, remoteName }) => `${name} is ${remoteName} at ${new URL(url).host}`).join("\n"),
    selectors
      .map(({ name, strategy, targets }) => `${name} selects (${strategy}) ${targets.join(", ")}`)
      .join("\n"),
    renderTogether(together, recipes.length),
    targets,
    report.fleet && `in a fleet as ${report.fleet.name}, on Valkey at ${report.fleet.valkey}`,
    renderUsers(config),
  ];
  print(options, report, () => joinPresent("\n\n", sections));
  if (!options.json) for (const warning of report.warnings) note(`warning: ${warning}`);
}
