// Joins the command's own modules into a few files, as CommonJS: Node takes a millisecond for each module that
// it loads, and some tens to set up its ES loader. Every file lands directly in dist/cli, so
// `import.meta.url` is in that folder, wherever the source is.
import { defineConfig } from "vite";

export default defineConfig({
  plugins: [
    {
      name: "mark-as-commonjs",
      generateBundle() {
        this.emitFile({ type: "asset", fileName: "package.json", source: '{"type": "commonjs"}\n' });
      },
    },
  ],
  build: {
    ssr: "src/cli/main.ts",
    target: "node20",
    outDir: "dist/cli",
    emptyOutDir: true,
    ssrEmitAssets: true,
    rolldownOptions: {
      output: {
        format: "cjs",
        entryFileNames: "main.js",
        chunkFileNames: "[name].js",
        dynamicImportInCjs: false,
        codeSplitting: {
          groups: [{ name: "common", tags: ["$initial"], test: (id) => !id.endsWith("/main.ts") }],
        },
      },
    },
  },
});
