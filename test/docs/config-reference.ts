// The JSON Schema, and the manual's tables of keys, from the schema that reads the config.
import { parse } from "yaml";
import { z } from "zod";
import {
  INERT_MODEL,
  INERT_TOP,
  TRANSLATED_MODEL,
  TRANSLATED_TOP,
} from "../../src/config/llama-swap/keys.js";
import { fileSchema } from "../../src/config/schema.js";
import { table } from "./manual.js";

/** As the reader has it: a key may have no value, and one that starts with x- holds anchors. */
function loosen(node) {
  if (node.type === "object") node.type = ["object", "null"];
  if (node.properties) Object.assign(node, { patternProperties: { "^x-": {} }, additionalProperties: false });
  if (typeof node.default === "string") node.default = parse(node.default);
  else delete node.default;
  delete node.propertyNames;
  for (const inner of [...Object.values(node.properties ?? {}), node.additionalProperties, node.items])
    if (inner) loosen(inner);
  return node;
}

const ownSchema = () => loosen(z.toJSONSchema(fileSchema, { io: "input", target: "draft-7" }));

export function jsonSchema() {
  const schema = { title: "hotdesk.yaml", ...ownSchema() };
  const add = ({ properties }, keys, description) => {
    for (const key of keys) properties[key] = { description };
  };
  for (const [node, translated, inert] of [
    [schema, TRANSLATED_TOP, INERT_TOP],
    [schema.properties.models.additionalProperties, TRANSLATED_MODEL, INERT_MODEL],
  ]) {
    add(node, translated, "As in llama-swap.");
    add(node, inert, "llama-swap's. hotdesk does not act on it.");
  }
  return schema;
}

const keysBelow = (node) => (node.items ?? (node.additionalProperties || node)).properties;

/** Of the keys below `path`, those from `first` to `last`. A section among them is spelt out. */
export function keyTable(path, first, last) {
  const keys = path
    .split(".")
    .filter(Boolean)
    .reduce((above, key) => keysBelow(above[key]), ownSchema().properties);
  const names = Object.keys(keys);
  const [from, to] = first ? [names.indexOf(first), names.indexOf(last)] : [0, names.length - 1];
  if (from < 0 || to < from) throw new Error(`There are no keys from ${first} to ${last} in "${path}".`);
  const rows = names.slice(from, to + 1).flatMap((name) => {
    const { properties } = keys[name];
    return properties
      ? Object.entries(properties).map(([key, node]) => [`${name}.${key}`, node])
      : [[name, keys[name]]];
  });
  return table(
    ["key", "default", "meaning"],
    rows.map(([key, node]) => [
      `\`${key}\``,
      "default" in node ? `\`${node.default}\`` : "",
      node.description,
    ]),
  );
}
