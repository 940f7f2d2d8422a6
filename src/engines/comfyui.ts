import { pythonIn, TORCH_OUT_OF_MEMORY } from "./common.js";
import { type Engine, HOST, PORT } from "./engine.js";

export const comfyUi: Engine = {
  name: "comfyui",
  program: pythonIn,
  takes: "nothing",
  checkout: "main.py",
  hasWebPage: true,
  launch: () => ({ args: ["main.py", "--listen", HOST, "--port", PORT, "--disable-auto-launch"] }),
  // ComfyUI has no cap. An amount to leave free would starve it as soon as a neighbour took that amount.
  limit: ({ size }) => (size === "whole" ? {} : { args: ["--disable-smart-memory"] }),
  sizesItself: true,
  weigh: () => ({ mappedMib: 0, stamp: "" }),
  checkEndpoint: "/system_stats",
  // An open tab asks for all of these by itself.
  polls: /^(\/api)?\/(system_stats|prompt|queue|view|(history|jobs|internal\/logs)(\/.*)?)$/,
  pollSockets: /^(\/api)?\/ws$/,
  work: {
    submits: /^(\/api)?\/prompt$/,
    async isBusy(ask, receipts) {
      receipts.clear();
      return JSON.parse(await ask("GET", "/prompt")).exec_info.queue_remaining > 0;
    },
  },
  sleep: {
    keepsWeights: false,
    sleep: (ask) => ask("POST", "/free", { unload_models: true, free_memory: true }),
    // ComfyUI's next job loads what it needs.
    wake: async () => undefined,
  },
  outOfMemory: TORCH_OUT_OF_MEMORY,
};
