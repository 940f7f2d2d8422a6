import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { jsonSchema } from "./config-reference.js";
import { anchorOf, PAGES, ROOT, read } from "./manual.js";

test("every key of the config is in the manual", () => {
  const descriptionsIn = ({ properties, additionalProperties, items, description }) => {
    const inner = [...Object.values(properties ?? {}), additionalProperties, items].filter(Boolean);
    const below = inner.flatMap(descriptionsIn);
    return below.length > 0 || description === undefined ? below : [description];
  };
  const manual = PAGES.map(read).join();
  const own = descriptionsIn(jsonSchema()).filter((text) => !text.includes("llama-swap"));
  expect(own.length).toBeGreaterThan(80);
  expect(own.filter((text) => !manual.includes(text))).toEqual([]);
});

test("every link leads to a file, and to a heading in it", () => {
  const headingsOf = (page) =>
    [...read(page).matchAll(/^#+ (.*)$/gm)].map(([, heading]) => anchorOf(heading));
  const broken = PAGES.flatMap((page) =>
    [...read(page).matchAll(/\]\((?!https:)([^)#]*)(?:#([^)]*))?\)/g)].flatMap(([link, path, anchor]) => {
      const target = path ? join(dirname(page), path) : page;
      const leads = existsSync(join(ROOT, target)) && (!anchor || headingsOf(target).includes(anchor));
      return leads ? [] : `${page}: ${link}`;
    }),
  );
  expect(broken).toEqual([]);
});
