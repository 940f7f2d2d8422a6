/** The requests and answers about users' own notify targets. */
import { z } from "zod";
import { ARRAY_MODES, FORMATS } from "../../notify/formats.js";
import { hasFewFolders, label, list, MAX_WORD, mapping, TOO_MANY_FOLDERS, text, word } from "../fields.js";
import { commandLine, folder } from "../requests.js";
import { id, maybeText, texts } from "./values.js";

const format = z.enum(FORMATS);
const arrays = z.enum(ARRAY_MODES);

export const targetRequest = z.strictObject({
  name: label.optional(),
  on: list(label, 50, 1).optional(),
  format: format
    .optional()
    .describe(
      "The message format. The default is the format of the URL's service, or `json` for any other URL.",
    ),
  arrays: arrays
    .optional()
    .describe(
      "How job arrays are reported. The default is `each` for the `json` format, and otherwise `summary`.",
    ),
  url: text(4000).optional(),
  headers: mapping(text(200), text(4000), 50).default({}),
  run: commandLine(1).optional(),
  cwd: folder.optional().describe("The command's working directory. The default is the user's home."),
  path: word(MAX_WORD).refine(hasFewFolders, TOO_MANY_FOLDERS).optional().describe("The command's PATH."),
});

export const targetState = z.enum(["ok", "quarantined"]);

export const target = z.object({
  id,
  name: z.string(),
  user: z.string(),
  on: texts,
  format,
  arrays,
  state: targetState,
  cause: maybeText,
  refusal: maybeText.describe("Why the last message to this target was dropped, if it was dropped."),
  unconfirmed: z.number(),
});
export const targets = z.object({ targets: z.array(target) });
export const newTarget = target.extend({ secret: z.string() });

export const testRequest = z.strictObject({
  target: text(4000)
    .optional()
    .describe(
      "A target's ID or name, or `config` for the targets in the config file. The default is every target.",
    ),
});
const testResult = z.object({
  id: id.nullable().describe("The target's ID, or `null` for a target in the config file."),
  name: z.string(),
  format,
  error: maybeText.describe("Why the test message failed, or `null` if the target accepted it."),
});
export const testResults = z.object({ results: z.array(testResult) });

export type TestResultJson = z.infer<typeof testResult>;
export type TargetRequest = z.output<typeof targetRequest>;
export type TargetJson = z.infer<typeof target>;
