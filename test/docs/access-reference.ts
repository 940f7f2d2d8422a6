// The manual's tables of who may do what, from the rows that test/access tries.
import { ACTIONS, CALLERS } from "../access/table.js";
import { table } from "./manual.js";

const scope = (name) => (name === "nothing" ? "none" : `\`${name}\``);

const LIMITED_TO = {
  owner: ", and only for the owner",
  "owner or admins": " for the owner, and `admin` for anyone else",
};

function needed({ needs, of }) {
  if (needs.system)
    return `${scope(needs.personal)} on a personal daemon, and ${scope(needs.system)} on a system-wide one`;
  return scope(needs) + (LIMITED_TO[of] ?? "");
}

export const actionTable = () =>
  table(
    ["action", "scope needed"],
    ACTIONS.map((row) => [row.action, needed(row)]),
  );

export const callerTable = () =>
  table(
    ["caller", "scope on a personal daemon", "scope on a system-wide daemon"],
    CALLERS.map(({ caller, personal, system }) => [caller, scope(personal), scope(system)]),
  );
