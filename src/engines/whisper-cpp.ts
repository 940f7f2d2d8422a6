import { GGML_OUT_OF_MEMORY } from "./common.js";
import { type Engine, HOST, PORT } from "./engine.js";
import { unlessGiven } from "./flags.js";
import { weighFiles } from "./sizes/files.js";

export const whisperCpp: Engine = {
  name: "whisper.cpp",
  program: "whisper-server",
  knownBy: /(^|\/)whisper-server$/,
  takes: "file",
  launch: ({ model, args }) => ({
    args: [
      ...["--model", model, "--host", HOST, "--port", PORT],
      ...unlessGiven(args, ["--inference-path"], "/v1/audio/transcriptions"),
    ],
  }),
  weigh: (recipe) => weighFiles(recipe, { workingMib: 1024 }),
  checkEndpoint: "/health",
  outOfMemory: GGML_OUT_OF_MEMORY,
};
