// Joins the command's own modules into a few files: Node takes a millisecond for each one that it loads.
// They stay as deep in dist/ as their sources, so paths from `import.meta.url` hold.
import { defineConfig } from "vite";

export default defineConfig({
  build: {
    ssr: "src/cli/main.ts",
    target: "node20",
    outDir: "dist/cli",
    emptyOutDir: true,
    rolldownOptions: { output: { chunkFileNames: "[name].js" } },
  },
});
