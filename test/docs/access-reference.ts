// The manual's tables of who may do what, from the rows that test/access tries.
import { ACTIONS, CALLERS } from "../access/table.js";
import { table } from "./manual.js";

const scope = (name = "") => (name === "" || name === "nothing" ? name : `\`${name}\``);

function needed({ needs, of }) {
  if (needs.system) return `${scope(needs.system)}, or on a personal daemon ${scope(needs.personal)}`;
  return (
    scope(needs) +
    { owner: ", as its owner", "owner or admins": ", as its owner; or `admin`", undefined: "" }[of]
  );
}

export const actionTable = () =>
  table(
    ["to", "takes"],
    ACTIONS.map((row) => [row.action, needed(row)]),
  );

export const callerTable = () =>
  table(
    ["who asks", "has on a personal daemon", "on a system-wide one"],
    CALLERS.map(({ caller, personal, system }) => [caller, scope(personal), scope(system)]),
  );
