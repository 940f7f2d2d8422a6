/** Commands for a user's own tokens, dashboard link and notify targets. */
import { type Command, InvalidArgumentError, Option } from "commander";
import type { TokenJson } from "../../api/answers.js";
import type { TargetJson, TestResultJson } from "../../api/schemas/notify.js";
import { formatDuration } from "../../common/format.js";
import { parseLimit } from "../../config/units.js";
import { ARRAY_MODES, FORMATS } from "../../notify/formats.js";
import { SCOPES } from "../../users/actor.js";
import { FAILED } from "../exit-codes.js";
import { note, print } from "../output/print.js";
import { table } from "../output/table.js";
import { addCommand, checked, daemon, type JsonFlag, listOf, reportingCommands } from "./options.js";

const distanceTo = (time: string): string => formatDuration(Math.abs(Date.parse(time) - Date.now()));

function renderTokens({ tokens }: { tokens: TokenJson[] }): string {
  if (tokens.length === 0)
    return "There are no tokens. Create one with `hotdesk token create --scope infer`.";
  const rows = tokens.map(({ id, name, user, scope, created_at, last_used_at, expires_at }) => {
    const used = last_used_at ? `${distanceTo(last_used_at)} ago` : "never";
    const expires = expires_at ? `in ${distanceTo(expires_at)}` : "never";
    return [id, name, user, scope, `${distanceTo(created_at)} ago`, used, expires];
  });
  return table([["ID", "NAME", "USER", "SCOPE", "MADE", "USED", "EXPIRES"], ...rows]);
}

const NO_TARGET = "There are no notification targets. Add one with `hotdesk notify add`.";

function stateOf({ state, cause, refusal }: TargetJson): string {
  if (cause) return `${state}: ${cause}`;
  return refusal ? `refused its last message: ${refusal}` : state;
}

function renderTargets({ targets }: { targets: TargetJson[] }): string {
  if (targets.length === 0) return NO_TARGET;
  const rows = targets.map((one) => [
    one.id,
    one.name,
    one.user,
    one.format,
    `${one.unconfirmed}`,
    stateOf(one),
  ]);
  return table([["ID", "NAME", "USER", "FORMAT", "WAITING", "STATE"], ...rows]);
}

function renderTestResults({ results }: { results: TestResultJson[] }): string {
  if (results.length === 0) return NO_TARGET;
  const rows = results.map(({ id, name, format, error }) => [
    id ?? "config",
    name,
    format,
    error === null ? "sent" : `failed: ${error}`,
  ]);
  return table([["ID", "NAME", "FORMAT", "RESULT"], ...rows]);
}

function headerOf(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [, name, value = ""] = text.match(/^([^:\s]+):\s*(.*)$/s) ?? [];
  if (name === undefined) throw new InvalidArgumentError('Write it as "Name: value".');
  return { ...earlier, [name]: value };
}

const remove =
  (path: string, render: (id: string, name: string) => string) => async (id: string, options: JsonFlag) => {
    const removed = await daemon().ask<{ name: string }>("DELETE", `${path}/${encodeURIComponent(id)}`);
    print(options, removed, ({ name }) => render(id, name));
  };

function addTokenCommands(program: Command): void {
  const examples = ["token create --scope infer --name open-webui", "token list", "token revoke 3"];
  const add = reportingCommands(addCommand(program, "token", "create, list and revoke API tokens", examples));
  add("create", "create a token and print it; it is shown only this once", examples.slice(0, 1))
    .addOption(
      new Option("--scope <scope>", "what the token may do; each scope includes the ones before it")
        .choices(SCOPES)
        .makeOptionMandatory(),
    )
    .option("--name <name>", "a label for the token, such as the app that uses it")
    .option("--user <name>", "the user that the token acts as (default: you)")
    .option("--for <duration>", "make the token expire after this long", checked(parseLimit))
    .action(async ({ json = false, ...terms }: JsonFlag) =>
      print({ json }, await daemon().post<{ token: string }>("/tokens", terms), ({ token }) => token),
    );
  add("list", "list your tokens; an admin sees everyone's", ["token list"]).action(
    async (options: JsonFlag) =>
      print(options, await daemon().get<{ tokens: TokenJson[] }>("/tokens"), renderTokens),
  );
  add("revoke <id>", "revoke a token, and every token that was created with it", ["token revoke 3"]).action(
    remove("/tokens", (id, name) => `Token ${id} (${name}) is revoked.`),
  );
}

function addNotifyCommands(program: Command): void {
  const examples = [
    "notify add --url https://ntfy.example.org/me --format ntfy",
    "notify add --on warning -- ./tell-me.sh",
  ];
  const add = reportingCommands(
    addCommand(program, "notify", "get notified when your workloads end or need attention", examples),
  );
  add(
    "add [command...]",
    "add a notification target: a webhook, or a command that gets each event on stdin",
    examples,
  )
    .passThroughOptions()
    .option("--url <url>", "the webhook's URL, such as a Slack, Discord or ntfy one")
    .addOption(
      new Option(
        "--format <format>",
        "the message format (default: detected from the URL, otherwise json)",
      ).choices(FORMATS),
    )
    .addOption(
      new Option(
        "--arrays <mode>",
        "send one summary for a job array, or one event for each job (default: each for json, otherwise summary)",
      ).choices(ARRAY_MODES),
    )
    .option("--header <header>", 'an HTTP header to send to the webhook, as "Name: value"', headerOf)
    .option(
      "--on <events>",
      "the event types and end reasons to send (default: warnings, and every end reason except cancelled)",
      listOf(String),
    )
    .option("--name <name>", "a label for the target")
    .action(async (run: string[], { json = false, header, ...terms }: JsonFlag & { header?: object }) => {
      const hook = run.length > 0 && { run, cwd: process.cwd(), path: process.env.PATH };
      const target = { ...terms, ...hook, headers: header };
      const added = await daemon().post<TargetJson & { secret: string }>("/notify", target);
      if (!json) {
        note(`Its events are signed with ${added.secret}, which is not shown again.`);
        note(`Its format is ${added.format}. Send it a sample with \`hotdesk notify test ${added.id}\`.`);
      }
      print({ json }, added, ({ id }) => id);
    });
  add("list", "list your notification targets and their delivery status", ["notify list"]).action(
    async (options: JsonFlag) =>
      print(options, await daemon().get<{ targets: TargetJson[] }>("/notify"), renderTargets),
  );
  add(
    "test [id-or-name]",
    "send a test event to your targets; for an admin, also to the targets in the config",
    ["notify test", "notify test 2"],
  ).action(async (target: string | undefined, options: JsonFlag) => {
    const answer = await daemon().post<{ results: TestResultJson[] }>("/notify/test", { target });
    print(options, answer, renderTestResults);
    if (answer.results.length === 0 || answer.results.some(({ error }) => error !== null))
      process.exitCode = FAILED;
  });
  add("remove <id>", "remove a notification target", ["notify remove 2"]).action(
    remove("/notify", (id, name) => `Target ${id} (${name}) is removed.`),
  );
}

export function addAccessCommands(program: Command): void {
  reportingCommands(program)("ui", "open the dashboard with a one-time sign-in link", ["ui", "ui --no-open"])
    .option("--no-open", "print the link without opening a browser")
    .action(async (options: JsonFlag & { open: boolean }) => {
      const link = await daemon().post<{ url: string }>("/ui");
      print(options, link, ({ url }) => url);
      if (options.json) return;
      const { hostname, port } = new URL(link.url);
      const { DISPLAY, WAYLAND_DISPLAY, SSH_CONNECTION } = process.env;
      const needsTunnel = SSH_CONNECTION && hostname === "127.0.0.1";
      const tunnel = needsTunnel ? ` From your own machine, add -L ${port}:127.0.0.1:${port} to ssh.` : "";
      note(`The link works once, within 10 minutes.${tunnel}`);
      const hasScreen = process.platform === "darwin" || DISPLAY || WAYLAND_DISPLAY;
      if (options.open && hasScreen && !SSH_CONNECTION && process.stdout.isTTY)
        await (await import("../output/browser.js")).openInBrowser(link.url);
    });
  addTokenCommands(program);
  addNotifyCommands(program);
}
