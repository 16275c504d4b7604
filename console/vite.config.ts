import { defaultClientConditions, defineConfig } from "vite";

export default defineConfig({
  base: "./",
  // The Markdown parser's build for browsers decodes entities with innerHTML, which is forbidden.
  resolve: { conditions: ["worker", ...defaultClientConditions] },
  server: { proxy: { "/api": { target: "http://127.0.0.1:8400", ws: true } } },
  build: {
    outDir: "../services/gateway/handrail_gateway/console",
    emptyOutDir: true,
    license: { fileName: "licenses.txt" },
    chunkSizeWarningLimit: 800,
    modulePreload: false,
    rolldownOptions: {
      checks: { moduleLevelDirective: false },
      output: { entryFileNames: "console.js", assetFileNames: "console[extname]" },
    },
  },
});
