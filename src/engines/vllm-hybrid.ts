/**
 * A hybrid model keeps one block of recurrent (Mamba) state for each request that runs. vLLM refuses to start unless
 * its cache has a block for each of `--max-num-seqs`, which is 256 or 1024 by default.
 */

import { join, resolve } from "node:path";
import { clamp, sum } from "../common/numbers.js";
import { readWhole } from "../system/read-file.js";
import { tryGet } from "../system/try.js";
import type { EngineCommand, Grant, KnownFailure, Preparation } from "./engine.js";
import { hasFlag } from "./flags.js";
import { snapshotOf } from "./stores.js";

const FLAG = "--max-num-seqs";
const MAX_CONFIG_BYTES = 2 ** 22;
/** Keys and layer types in a `config.json` that only models with recurrent layers have. */
const RECURRENT =
  /"(linear_attention|linear_attn_config|full_attention_interval|hybrid_override_pattern|mamba\w*|conv_L_cache)"/;
/** On each card: the CUDA context, activations and CUDA graphs. */
const WORKING_MIB = 3072;
/** A block of a 27B model takes about 50 MiB. */
const BLOCK_MIB = 64;
const [MIN_SEQUENCES, MAX_SEQUENCES] = [4, 256];
/** The number of blocks varies a little from one launch to the next. */
const USABLE_BLOCKS = 0.9;

/** Throws for a model that has not been downloaded yet. */
function isHybrid({ model, cwd }: EngineCommand, env: NodeJS.ProcessEnv): boolean {
  const folder = model && (snapshotOf(model, env) ?? resolve(cwd, model));
  return !!folder && RECURRENT.test(readWhole(join(folder, "config.json"), MAX_CONFIG_BYTES).toString());
}

/** As many sequences as the grant leaves blocks for. */
export function limitSequences(
  command: EngineCommand,
  env: NodeJS.ProcessEnv,
  { cards, weights }: Grant,
): Preparation {
  if (cards.length === 0 || hasFlag(command.argv, FLAG) || !tryGet(() => isHybrid(command, env))) return {};
  const cacheMib = sum(cards, ({ grantedMib }) => grantedMib - WORKING_MIB) - weights.mappedMib;
  const sequences = clamp(Math.floor(cacheMib / BLOCK_MIB), MIN_SEQUENCES, MAX_SEQUENCES);
  return { args: [FLAG, `${sequences}`] };
}

/** For a model that `limitSequences` could not read, or whose blocks are larger. The message has their number. */
export const TOO_FEW_BLOCKS: KnownFailure = {
  pattern: /exceeds available Mamba cache blocks \((\d{1,9})\)/,
  advice: `Its cache holds the state of fewer requests than ${FLAG} allows, so that has to be lower.`,
  retry: ([, blocks], { argv, isWritten }) =>
    isWritten || hasFlag(argv, FLAG)
      ? undefined
      : { args: [FLAG, `${Math.max(1, Math.floor(Number(blocks) * USABLE_BLOCKS))}`] },
};
