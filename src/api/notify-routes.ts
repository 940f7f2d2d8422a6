/** Routes by which a user has news of their own workloads sent to their own command or webhook. */

import { fail } from "../common/problem.js";
import { webhookOf } from "../config/notify.js";
import type { Daemon } from "../daemon/daemon.js";
import { keyOf } from "../notify/notifier.js";
import { newSecret } from "../notify/signature.js";
import type { Subscription } from "../notify/subscriptions.js";
import { DEFAULT_OWN_ON, type Hook, KNOWN_ON, nameOf, type Webhook } from "../notify/target.js";
import { didYouMean } from "../system/nearest.js";
import { type Account, loginEnvOf } from "../users/account.js";
import { type Actor, mayManage } from "../users/actor.js";
import { checkPaths, placesOf } from "../users/path-checks.js";
import * as answers from "./answers.js";
import * as requests from "./requests.js";
import { type Route, route } from "./route.js";

const MAX_PER_USER = 5;
const TIMEOUT_MS = 10_000;

function destinationOf(
  { url, headers, run, cwd, path }: requests.Target,
  { account }: Actor,
): Webhook | Hook {
  if ((url === undefined) === (run === undefined))
    fail(
      "invalid_request",
      "A target is either a webhook or a command.",
      "Give one with --url, or the other after --.",
    );
  if (run) return { argv: run, cwd: cwd ?? account.home, ...(path && { path }) };
  const invalid = (key: string, message: string) =>
    fail("invalid_request", `${key}: ${message}`, "Correct it.");
  return webhookOf({ url, headers }, invalid) as Webhook;
}

async function checkHook(
  { argv: [program = ""], cwd, path }: Hook,
  user: Account | undefined,
): Promise<void> {
  const found = await checkPaths(
    user,
    placesOf(program, path ?? (user ? loginEnvOf(user).PATH : undefined), cwd),
  );
  if (found.includes(true)) return;
  const hint = /^https?:/.test(program)
    ? "A webhook takes --url."
    : "Check its path, and that it is executable.";
  fail("invalid_request", "That command is no program that can be run.", hint);
}

export function notifyRoutes({ parts: { store, notifier, users } }: Daemon): Route[] {
  const { subscriptions } = notifier;
  const visibleTo = (actor: Actor) => subscriptions.all.filter((one) => mayManage(actor, one));
  const targetJson = ({ id, name, owner, on }: Subscription): answers.TargetJson => {
    const sender = notifier.senders.find(({ target }) => target.key === keyOf(id));
    return {
      ...{ id: `${id}`, name, user: owner, on, state: sender?.quarantine ? "quarantined" : "ok" },
      ...{ cause: sender?.quarantine?.cause ?? null, unconfirmed: sender?.unconfirmed ?? 0 },
    };
  };
  return [
    route({
      method: "GET",
      path: "/notify",
      summary: "The caller's own notify targets; for an admin, every user's",
      answer: answers.targets,
      handle: ({ actor }) => ({ targets: visibleTo(actor).map(targetJson) }),
    }),
    route({
      method: "POST",
      path: "/notify",
      summary: "Adds a target that hears of the caller's workloads. Its secret is in this answer only",
      input: requests.target,
      answer: answers.newTarget,
      async handle({ input, actor, did }) {
        const { name: owner, uid } = actor.account;
        const { on = DEFAULT_OWN_ON } = input;
        const unknown = on.find((word) => !KNOWN_ON.includes(word));
        if (unknown !== undefined)
          fail(
            "invalid_request",
            `"${unknown}" is no event type and no reason.${didYouMean(unknown, KNOWN_ON)}`,
            `Choose from ${KNOWN_ON.join(", ")}.`,
          );
        const to = destinationOf(input, actor);
        if ("argv" in to) await checkHook(to, users.isSystem ? actor.account : undefined);
        if (subscriptions.all.filter((one) => one.uid === uid).length >= MAX_PER_USER)
          fail(
            "queue_full",
            `${owner} has ${MAX_PER_USER} targets already.`,
            "Take one away, with `hotdesk notify remove`.",
          );
        const secret = newSecret();
        const added = subscriptions.add({
          owner,
          uid,
          to,
          on,
          secret,
          name: input.name ?? nameOf(to),
          timeoutMs: TIMEOUT_MS,
        });
        notifier.configure();
        did(`added notify target ${added.id}`);
        return { ...targetJson(added), secret };
      },
    }),
    route({
      method: "DELETE",
      path: "/notify/{id}",
      summary: "Takes a target away",
      answer: answers.target,
      handle({ id, actor, did }) {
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
        did(`removed notify target ${found.id} of ${found.owner}`);
        return json;
      },
    }),
  ];
}
