import { z } from "zod";
import { VERSION } from "../system/version.js";
import { error } from "./answers.js";
import { idOrName } from "./requests.js";
import { PREFIX, type Route, scopeOf } from "./route.js";

/** As input, an object may have more fields than it lists, which is true of our answers too. */
function schemaOf(type: z.ZodType) {
  const { $schema: _, ...schema } = z.toJSONSchema(type, { io: "input" });
  return schema;
}

const contentOf = (type: z.ZodType, mediaType = "application/json") => ({
  [mediaType]: { schema: schemaOf(type) },
});

function operationOf(route: Route) {
  const { method, path, summary, input, answer, events } = route;
  const query = method === "GET" && input ? Object.entries(schemaOf(input).properties ?? {}) : [];
  const id = { name: "id", in: "path", required: true, description: "An ID or a name." };
  const text = { "text/plain": { schema: { type: "string" } } };
  const content = answer ? contentOf(answer, events ? "text/event-stream" : undefined) : text;
  return {
    summary,
    security: [{ token: [scopeOf(route)] }],
    parameters: [
      ...(path.includes("{id}") ? [{ ...id, schema: schemaOf(idOrName) }] : []),
      ...query.map(([name, schema]) => ({ name, in: "query", schema })),
    ],
    ...(method !== "GET" && input && { requestBody: { content: contentOf(input) } }),
    responses: { 200: { description: "OK", content }, default: { $ref: "#/components/responses/error" } },
  };
}

export function openApiOf(routes: Route[]) {
  const paths: Record<string, Record<string, unknown>> = {};
  for (const route of routes) {
    const path = PREFIX + route.path;
    paths[path] = { ...paths[path], [route.method.toLowerCase()]: operationOf(route) };
  }
  const components = {
    securitySchemes: {
      token: {
        type: "http",
        scheme: "bearer",
        description: "Required over TCP. The Unix socket needs no token.",
      },
    },
    responses: {
      error: { description: "An error, with its cause and what to do next.", content: contentOf(error) },
    },
  };
  return { openapi: "3.1.0", info: { title: "hotdesk", version: VERSION }, paths, components };
}
