import { findAccount, findGroup } from "../users/account.js";
import type { Config } from "./config.js";

/** A warning for each name under `users` that this machine does not know. The account may be made later. */
export async function unknownUsersIn({ users, settings }: Config): Promise<string[]> {
  const { admins, containers, allowLocked } = users;
  const lists = { admins, containers, allowLocked, capsFor: [...settings.capsFor.keys()] };
  const named = Object.entries(lists).flatMap(([key, names]) => names.map((name) => ({ key, name })));
  if (users.service !== "hotdesk") named.push({ key: "service", name: users.service });
  const warnings = named.map(async ({ key, name }) => {
    const takesGroups = key !== "capsFor" && key !== "service";
    if (name.startsWith("@")) {
      if (!takesGroups) return `users.${key} takes users, and "${name}" is a group.`;
      return (await findGroup(name.slice(1))) === undefined
        ? `users.${key}: there is no group "${name.slice(1)}".`
        : [];
    }
    if ((await findAccount(name))?.name === name) return [];
    const isGroup = takesGroups && (await findGroup(name)) !== undefined;
    return `users.${key}: there is no user "${name}".${isGroup ? ` For the group, write "@${name}".` : ""}`;
  });
  return (await Promise.all(warnings.map((warning) => warning.catch(() => [])))).flat();
}
