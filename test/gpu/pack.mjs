// `npm run pack:gpu [FILE]`: packs the GPU tests with the build, its dependencies and this Node, for a machine that has
// no network and no Node. There: tar xzf hotdesk-gpu-tests.tar.gz && hotdesk-gpu-tests/run
import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, relative, resolve } from "node:path";
import { fileURLToPath } from "node:url";

const NAME = "hotdesk-gpu-tests";
const MAX_MIB = 60;
const ROOT = fileURLToPath(new URL("../..", import.meta.url));
const archive = resolve(process.argv[2] ?? `${NAME}.tar.gz`);

const SCRIPTS = {
  run: '--test --test-reporter=spec "$here/test/gpu/cards.mjs"',
  hotdesk: '"$here/dist/cli/main.js" "$@"',
};

function stop(message) {
  console.error(message);
  process.exit(1);
}

if (
  Object.entries(process.config.variables).some(
    ([name, value]) => /^node_shared/.test(name) && value === true,
  )
)
  stop("This Node needs libraries that the other machine may lack. Run this with a build from nodejs.org.");

const dependencies = execFileSync("npm", ["ls", "--omit=dev", "--all", "--parseable"], {
  cwd: ROOT,
  encoding: "utf8",
})
  .split("\n")
  .map((path) => relative(ROOT, path))
  // A nested package comes with the one that holds it.
  .filter((path) => path.startsWith("node_modules/") && !path.includes("/node_modules/"));

const staging = mkdtempSync(join(tmpdir(), "hotdesk-pack-"));
try {
  const folder = join(staging, NAME);
  for (const path of ["package.json", "dist", "test/gpu", ...dependencies]) {
    mkdirSync(join(folder, path, ".."), { recursive: true });
    symlinkSync(join(ROOT, path), join(folder, path));
  }
  symlinkSync(process.execPath, join(folder, "node"));
  for (const [name, args] of Object.entries(SCRIPTS))
    writeFileSync(
      join(folder, name),
      `#!/bin/sh\nhere=$(cd "\${0%/*}" && pwd)\nexec "$here/node" ${args}\n`,
      { mode: 0o755 },
    );
  const otherPlatforms = ["win32-*", "darwin-*", process.arch === "x64" ? "linux-arm64" : "linux-x64"];
  const unused = ["*.map", "*.d.ts", "*.md", "*.c", ...otherPlatforms.map((name) => `prebuilds/${name}`)].map(
    (pattern) => `--exclude=${pattern}`,
  );
  execFileSync("tar", [
    "-c",
    "-I",
    "gzip -1",
    "--dereference",
    "--hard-dereference",
    ...unused,
    "-f",
    archive,
    "-C",
    staging,
    NAME,
  ]);
} finally {
  rmSync(staging, { recursive: true });
}

const mib = statSync(archive).size / 2 ** 20;
if (mib >= MAX_MIB) stop(`${archive} has ${mib.toFixed(1)} MiB, and has to be under ${MAX_MIB}.`);
console.log(`${archive}: ${mib.toFixed(1)} MiB`);
