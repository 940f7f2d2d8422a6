import { defineConfig } from "vite";

export default defineConfig({
  base: "/ui/",
  // The page's policy allows nothing inline.
  build: { outDir: "../dist/web", emptyOutDir: true, assetsInlineLimit: 0, modulePreload: false },
});
