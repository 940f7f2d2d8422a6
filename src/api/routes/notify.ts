/** Routes for a user's own notify targets: commands and webhooks that hear of their workloads. */
import { plural } from "../../common/format.js";
import { fail } from "../../common/problem.js";
import { checkCommandFormat, webhookOf } from "../../config/notify.js";
import { keyOf } from "../../notify/notifier.js";
import { samplePayload } from "../../notify/payload.js";
import { newSecret } from "../../notify/signature.js";
import type { Subscription } from "../../notify/subscriptions.js";
import {
  DEFAULT_OWN_ON,
  formatSettingsOf,
  type Hook,
  KNOWN_ON,
  nameOf,
  type Webhook,
} from "../../notify/target.js";
import { didYouMean } from "../../system/nearest.js";
import { type Account, loginEnvOf } from "../../users/account.js";
import { type Actor, isAdmin, mayManage, owns } from "../../users/actor.js";
import { checkPaths, placesOf } from "../../users/path-checks.js";
import { type AddRoute, type ApiContext, invalid } from "../route.js";
import * as schemas from "../schemas/notify.js";

const MAX_PER_USER = 5;
const TIMEOUT_MS = 10_000;

function destinationOf(
  { url, headers, run, cwd, path, format }: schemas.TargetRequest,
  home: string,
): Webhook | Hook {
  if ((url === undefined) === (run === undefined))
    invalid(
      "A target is either a webhook or a command.",
      "Give either a webhook with --url, or a command after --.",
    );
  const refuse = (key: string, message: string) => invalid(`${key}: ${message}`, "Correct it.");
  if (!run) return webhookOf({ url, headers }, refuse) as Webhook;
  checkCommandFormat(format, refuse);
  return { argv: run, cwd: cwd ?? home, ...(path && { path }) };
}

async function checkHook({ argv: [program = ""], cwd, path }: Hook, user?: Account): Promise<void> {
  const found = await checkPaths(user, placesOf(program, path ?? (user && loginEnvOf(user).PATH), cwd));
  if (found.includes(true)) return;
  const hint = /^https?:/.test(program)
    ? "A webhook takes --url."
    : "Check its path, and that it is executable.";
  invalid("That command cannot be found, or is not executable.", hint);
}

export function notifyRoutes(route: AddRoute, { daemon }: ApiContext): void {
  const { store, notifier, users } = daemon.parts;
  const { subscriptions } = notifier;
  const visibleTo = (actor: Actor) => subscriptions.all.filter((one) => mayManage(actor, one));
  const targetJson = ({ id, name, owner, on, format, arrays }: Subscription): schemas.TargetJson => {
    const sender = notifier.senders.find(({ target }) => target.key === keyOf(id));
    const cause = sender?.quarantine?.cause ?? null;
    const state = sender?.quarantine ? "quarantined" : "ok";
    const { refusal = null, unconfirmed = 0 } = sender ?? {};
    return { id: `${id}`, name, user: owner, on, format, arrays, state, cause, refusal, unconfirmed };
  };

  route("GET", "/notify", {
    summary: "Lists the caller's notification targets. An admin gets every user's targets",
    answer: schemas.targets,
    handle: ({ actor }) => ({ targets: visibleTo(actor).map(targetJson) }),
  });
  route("POST", "/notify", {
    summary:
      "Adds a notification target for the caller's workloads. The target's secret is shown only in this response",
    input: schemas.targetRequest,
    answer: schemas.newTarget,
    async handle({ input, actor, audit }) {
      const { name: owner, uid } = actor.account;
      const { on = DEFAULT_OWN_ON } = input;
      const unknown = on.find((word) => !KNOWN_ON.includes(word));
      if (unknown !== undefined)
        invalid(
          `"${unknown}" is not an event type or an end reason.${didYouMean(unknown, KNOWN_ON)}`,
          `Choose from ${KNOWN_ON.join(", ")}.`,
        );
      const to = destinationOf(input, actor.account.home);
      if ("argv" in to) await checkHook(to, users.isSystem ? actor.account : undefined);
      if (subscriptions.all.filter((one) => one.uid === uid).length >= MAX_PER_USER)
        fail(
          "queue_full",
          `${owner} has ${MAX_PER_USER} targets already.`,
          "Remove one with `hotdesk notify remove`.",
        );
      const secret = newSecret();
      const name = input.name ?? nameOf(to);
      const settings = { ...formatSettingsOf(to, input), timeoutMs: TIMEOUT_MS };
      const added = subscriptions.add({ owner, uid, to, on, secret, name, ...settings });
      notifier.configure();
      audit(`added notify target ${added.id}`);
      return { ...targetJson(added), secret };
    },
  });
  route("POST", "/notify/test", {
    summary:
      "Sends a test message to the caller's targets. For an admin, it also goes to the targets in the config file",
    input: schemas.testRequest,
    answer: schemas.testResults,
    async handle({ input: { target: wanted }, actor, audit }) {
      const ids = new Map(subscriptions.all.map(({ id }) => [keyOf(id), `${id}`]));
      // Not even an admin tests another user's target, as that would run a command as them.
      const allowed = notifier.senders.filter(({ target: { of } }) =>
        of ? owns(actor.account, of) : isAdmin(actor),
      );
      const withId = allowed.filter(({ target }) => (ids.get(target.key) ?? "config") === wanted);
      const named = withId.length > 0 ? withId : allowed.filter(({ target }) => target.name === wanted);
      if (wanted !== undefined && named.length === 0)
        fail(
          "not_found",
          "You have no target with that ID or name.",
          "See yours with `hotdesk notify list`. Only an admin can test the targets in the config.",
        );
      const chosen = wanted === undefined ? allowed : named;
      const sample = samplePayload(actor.account.name, daemon.config.hostName);
      audit(`sent a sample to ${plural(chosen.length, "notify target")}`);
      const results = chosen.map(async (sender) => {
        const { key, name, format } = sender.target;
        const failure = await sender.sendSample(sample);
        return { id: ids.get(key) ?? null, name, format, error: failure?.cause ?? null };
      });
      return { results: await Promise.all(results) };
    },
  });
  route("DELETE", "/notify/{id}", {
    summary: "Removes a notification target",
    answer: schemas.target,
    handle({ id, actor, audit }) {
      const found = visibleTo(actor).find((one) => `${one.id}` === id);
      if (!found)
        fail(
          "not_found",
          `You have no target ${id.slice(0, 20)}.`,
          "See their IDs with `hotdesk notify list`.",
        );
      const json = targetJson(found);
      subscriptions.remove(found.id);
      notifier.configure();
      store.outbox.forget(keyOf(found.id));
      audit(`removed notify target ${found.id} of ${found.owner}`);
      return json;
    },
  });
}
