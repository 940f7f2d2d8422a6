/** `hotdesk check`: the config as the daemon would take it. It needs no daemon, and starts nothing. */
import { ttlSeconds } from "../api/machine-view.js";
import { statedClaimJson } from "../api/workload-view.js";
import { type ConfigOrigin, loadConfig } from "../config/config.js";
import { describeClaim } from "../core/demand.js";
import { formatDuration, plural, shellWord } from "../core/format.js";
import { missingPart } from "../daemon/prepare.js";
import { PORT, type Recipe } from "../engines/engine.js";
import { formatAddress } from "../system/ports.js";
import { findProgram } from "../system/programs.js";
import { note, print, table } from "./output.js";

function recipeJson(recipe: Recipe) {
  const { claim, pinned, preload } = recipe.spec;
  const percent = typeof claim.vram === "object" ? claim.vram?.percent : undefined;
  return {
    argv: recipe.argv,
    env: recipe.env,
    proxy: recipe.proxy,
    check_endpoint: recipe.checkEndpoint ?? "none",
    ttl_seconds: ttlSeconds(recipe),
    aliases: recipe.aliases,
    claim: statedClaimJson(claim),
    vram_percent: percent ?? null,
    device: claim.selectors,
    stop_argv: recipe.stopArgv,
    pinned,
    preload,
  };
}

const commandLine = (argv: string[]): string =>
  argv.map((word) => (word === PORT ? word : shellWord(word))).join(" ");

function renderRecipe({ spec, argv, env, proxy, checkEndpoint, stopArgv, aliases }: Recipe): string {
  const { claim } = spec;
  const unsized = claim.vram === null && claim.memoryMib === null;
  const fields = {
    command: commandLine(argv),
    stop: stopArgv && commandLine(stopArgv),
    env: Object.keys(env).join(", "),
    ready: checkEndpoint === null ? `when ${proxy} accepts connections` : proxy + checkEndpoint,
    size: unsized ? "measured at its first load" : describeClaim(claim),
    aliases: aliases.join(", "),
    stays: [
      spec.pinned && "pinned",
      spec.preload && "preloaded",
      spec.ttlMs < Infinity && `until idle for ${formatDuration(spec.ttlMs)}`,
    ]
      .filter(Boolean)
      .join(", "),
  };
  return `${spec.name}\n${table(Object.entries(fields).flatMap(([name, value]) => (value ? [[`  ${name}`, value]] : [])))}`;
}

export function check(origin: ConfigOrigin, options: { json?: boolean }): void {
  const { recipes, listen, notify, ...config } = loadConfig(origin);
  const missing = recipes
    .flatMap((recipe) => missingPart(recipe) ?? [])
    .map(({ message, hint }) => `${message} ${hint}`);
  for (const { name, to } of notify) {
    if ("argv" in to && !findProgram(to.argv[0] ?? "", undefined, to.cwd))
      missing.push(`notify ${name}: ${to.argv[0]} cannot be found or run. Give its full path.`);
  }
  const report = {
    file: origin.file ?? null,
    listen: listen.map(formatAddress),
    models: Object.fromEntries(recipes.map((recipe) => [recipe.spec.name, recipeJson(recipe)])),
    notify: notify.map(({ name, on }) => ({ name, on })),
    warnings: [...config.warnings, ...missing],
  };
  const summary = `${report.file ?? "No config file"}: ${plural(recipes.length, "model")}, on ${report.listen.join(", ")}`;
  const targets = notify.map(({ name, on }) => `notify ${name} on ${on.join(", ") || "nothing"}`).join("\n");
  print(options, report, () => [summary, ...recipes.map(renderRecipe), targets].filter(Boolean).join("\n\n"));
  if (!options.json) for (const warning of report.warnings) note(`warning: ${warning}`);
}
