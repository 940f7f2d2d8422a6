// The least that a pass-through can do: `node bare.mjs PORT UPSTREAM`. With no upstream, a bare HTTP server.
import { createServer } from "node:http";

const [port, upstream] = process.argv.slice(2);
const pool = upstream && new (await import("undici")).Pool(upstream);

function pass(request, response, body) {
  const { host: _host, connection: _connection, ...headers } = request.headers;
  let controller;
  response.on("close", () => response.writableFinished || controller?.abort(new Error("gone")));
  pool.dispatch(
    { method: request.method, path: request.url, headers, body },
    {
      onRequestStart(given) {
        controller = given;
      },
      onResponseStart(_, status, { connection: _connection, "transfer-encoding": _encoding, ...kept }) {
        response.writeHead(status, kept);
      },
      onResponseData(_, chunk) {
        if (response.write(chunk)) return;
        controller.pause();
        response.once("drain", () => controller.resume());
      },
      onResponseEnd: () => response.end(),
      onResponseError: () => response.destroy(),
    },
  );
}

createServer((request, response) => {
  if (!pool) return response.end();
  // Whichever is quicker: a small body in one piece, and a large one as it comes.
  if (request.headers["content-length"] > 2 ** 16) return pass(request, response, request);
  const chunks = [];
  request.on("data", (chunk) => chunks.push(chunk));
  request.on("end", () => pass(request, response, chunks.length === 1 ? chunks[0] : Buffer.concat(chunks)));
}).listen({ port, host: "127.0.0.1", backlog: 4096 });
