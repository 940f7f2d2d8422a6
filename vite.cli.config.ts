// Joins the command's own modules into a few files, as CommonJS: Node takes a millisecond for each module that
// it loads, and some tens to set up its ES loader. Every file lands directly in dist/cli, so
// `import.meta.url` is in that folder, wherever the source is.
import { defineConfig } from "vite";

/** Not every supported Node can `require` these packages. */
const ES_MODULES = ["@exodus/bytes", "string-width", "get-east-asian-width", "strip-ansi", "ansi-regex"];
/** As separate files, these take a sixth of the daemon's start. */
const SLOW_TO_LOAD = ["yaml", "zod"];

export default defineConfig({
  plugins: [
    {
      name: "mark-as-commonjs",
      generateBundle() {
        this.emitFile({ type: "asset", fileName: "package.json", source: '{"type": "commonjs"}\n' });
      },
    },
  ],
  ssr: { noExternal: [...ES_MODULES, ...SLOW_TO_LOAD] },
  build: {
    ssr: true,
    target: "node20",
    outDir: "dist/cli",
    emptyOutDir: true,
    ssrEmitAssets: true,
    // The bundled packages' licenses ask for their notices to go with them.
    license: { fileName: "LICENSES.md" },
    rolldownOptions: {
      // Without this, an import of the core's index would put the whole core into every command's start.
      treeshake: { moduleSideEffects: (id) => !id.includes("/src/core/") },
      // output/table.ts loads string-width by its file name, and only for text that needs it.
      input: { main: "src/cli/main.ts", "string-width": "string-width" },
      output: {
        format: "cjs",
        entryFileNames: "[name].js",
        chunkFileNames: "[name].js",
        dynamicImportInCjs: false,
        codeSplitting: {
          groups: [
            { name: "common", tags: ["$initial"], test: (id) => !/\/main\.ts$|\/node_modules\//.test(id) },
          ],
        },
      },
    },
  },
});
