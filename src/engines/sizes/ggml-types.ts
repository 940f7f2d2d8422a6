/** ggml's tensor types, by their ID in a GGUF file. `forCache`: llama.cpp's KV cache can have the type. */
export const GGML_TYPES = [
  { id: 0, name: "f32", bits: 32, forCache: true },
  { id: 1, name: "f16", bits: 16, forCache: true },
  { id: 2, name: "q4_0", bits: 4.5, forCache: true },
  { id: 3, name: "q4_1", bits: 5, forCache: true },
  { id: 6, name: "q5_0", bits: 5.5, forCache: true },
  { id: 7, name: "q5_1", bits: 6, forCache: true },
  { id: 8, name: "q8_0", bits: 8.5, forCache: true },
  { id: 10, name: "q2_k", bits: 2.625 },
  { id: 11, name: "q3_k", bits: 3.4375 },
  { id: 12, name: "q4_k", bits: 4.5 },
  { id: 13, name: "q5_k", bits: 5.5 },
  { id: 14, name: "q6_k", bits: 6.5625 },
  { id: 20, name: "iq4_nl", bits: 4.5, forCache: true },
  { id: 23, name: "iq4_xs", bits: 4.25 },
  { id: 30, name: "bf16", bits: 16, forCache: true },
  { id: 39, name: "mxfp4", bits: 4.25 },
];
