// `npm run docs` writes what these compare.
import { join } from "node:path";
import { expect, test } from "vitest";
import { actionTable, callerTable } from "./access-reference.js";
import { commandReference } from "./cli-reference.js";
import { jsonSchema, keyTable } from "./config-reference.js";
import { PAGES, ROOT, read } from "./manual.js";

const GENERATED = /^(<!-- generated: (.*?) -->\n).*?^(<!-- end -->)$/gms;
const GENERATORS = { commands: commandReference, keys: keyTable, actions: actionTable, callers: callerTable };

test.for(PAGES.filter((page) => read(page).match(GENERATED)))("%s says what the code does", async (page) => {
  const current = read(page).replaceAll(GENERATED, (_, start, call, end) => {
    const [name, ...args] = call.split(" ");
    return `${start}\n${GENERATORS[name](...args)}\n\n${end}`;
  });
  await expect(current).toMatchFileSnapshot(join(ROOT, page));
});

test("the JSON Schema is that of the code", () =>
  expect(`${JSON.stringify(jsonSchema(), null, 1)}\n`).toMatchFileSnapshot(
    join(ROOT, "docs/hotdesk.schema.json"),
  ));
