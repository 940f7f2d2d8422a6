import { mkdirSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";

/** A Hugging Face folder whose weights are a hole in two files. Its cache is 1 GiB at 8192 tokens. */
export function writeRepository(folder, gib, config = {}) {
  mkdirSync(folder, { recursive: true });
  const shape = { num_hidden_layers: 32, num_attention_heads: 32, num_key_value_heads: 8, hidden_size: 4096 };
  const rest = { architectures: ["LlamaForCausalLM"], max_position_embeddings: 8192, ...shape, ...config };
  writeFileSync(join(folder, "config.json"), JSON.stringify(rest));
  const shards = ["model-1.safetensors", "model-2.safetensors"];
  const index = { weight_map: { a: shards[0], b: shards[1], c: shards[1] } };
  writeFileSync(join(folder, "model.safetensors.index.json"), JSON.stringify(index));
  for (const shard of [...shards, "consolidated.safetensors"]) {
    const size = gib * 2 ** 29;
    const header = Buffer.from(
      `--------${JSON.stringify({ a: { data_offsets: [0, size - 108] } }).padEnd(100)}`,
    );
    header.writeBigUInt64LE(100n);
    writeFileSync(join(folder, shard), header);
    truncateSync(join(folder, shard), size);
  }
  return folder;
}
