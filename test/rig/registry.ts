// A registry on loopback with one image, whose layer only trickles until `release` is called.
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { gzipSync } from "node:zlib";
import { onTestFinished } from "vitest";

const digestOf = (data) => `sha256:${createHash("sha256").update(data).digest("hex")}`;
const TYPES = "application/vnd.docker";

export async function startRegistry(tar) {
  // What follows the end of an archive is ignored. It makes a layer that the runtime does not have.
  const unpacked = Buffer.concat([tar, Buffer.alloc(10_240 * (1 + randomBytes(1)[0]))]);
  const layer = gzipSync(unpacked);
  const config = Buffer.from(
    JSON.stringify({
      os: "linux",
      architecture: process.arch === "x64" ? "amd64" : process.arch,
      config: { Entrypoint: ["/bin/echo", "entered"], Cmd: ["by default"] },
      rootfs: { type: "layers", diff_ids: [digestOf(unpacked)] },
    }),
  );
  const described = (type, data) => ({
    mediaType: `${TYPES}.${type}`,
    size: data.length,
    digest: digestOf(data),
  });
  const manifest = {
    schemaVersion: 2,
    mediaType: `${TYPES}.distribution.manifest.v2+json`,
    config: described("container.image.v1+json", config),
    layers: [described("image.rootfs.diff.tar.gzip", layer)],
  };
  let release;
  const released = new Promise((resolve) => (release = resolve));
  const server = createServer(async ({ url }, response) => {
    const send = (data, type = "application/octet-stream") =>
      response.writeHead(200, {
        "content-type": type,
        "content-length": data.length,
        "docker-content-digest": digestOf(data),
      });
    const body = Buffer.from(JSON.stringify(manifest));
    if (url === "/v2/") response.end("{}");
    else if (url.startsWith("/v2/tool/manifests/")) send(body, manifest.mediaType).end(body);
    else if (url.endsWith(digestOf(config))) send(config).end(config);
    else if (url.endsWith(digestOf(layer))) {
      let sent = layer.length >> 1;
      send(layer).write(layer.subarray(0, sent));
      // Podman tells of its progress only as data comes in.
      const trickle = setInterval(() => response.write(layer.subarray(sent, ++sent)), 50).unref();
      await released;
      clearInterval(trickle);
      response.end(layer.subarray(sent));
    } else {
      const errors = [{ code: "MANIFEST_UNKNOWN", message: "manifest unknown" }];
      response.writeHead(404, { "content-type": "application/json" }).end(JSON.stringify({ errors }));
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return { host: `127.0.0.1:${server.address().port}`, release };
}
