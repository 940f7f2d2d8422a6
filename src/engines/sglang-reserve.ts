/**
 * SGLang's memory fraction covers only weights and cache. Activations and CUDA graphs come on top, and grow with the
 * prefill chunk, which it chooses by the card's size. The rule here is the one by which SGLang sets that memory aside
 * itself.
 */
import type { Grant } from "./engine.js";

const MIN_CHUNK_TOKENS = 2048;
/**
 * SGLang's defaults by the size of the card: the prefill chunk, and the largest batch that gets a CUDA graph. Its
 * versions differ on the chunk below 35 GiB, and the smaller is listed.
 */
const DEFAULTS = [
  { belowGib: 20, chunkTokens: MIN_CHUNK_TOKENS, graphBatch: 8, graphBatchFromFourCards: 8 },
  { belowGib: 35, chunkTokens: MIN_CHUNK_TOKENS, graphBatch: 48, graphBatchFromFourCards: 160 },
  { belowGib: 60, chunkTokens: 4096, graphBatch: 32, graphBatchFromFourCards: 160 },
  { belowGib: 160, chunkTokens: 8192, graphBatch: 256, graphBatchFromFourCards: 512 },
];
const LARGEST = { chunkTokens: 16_384, graphBatch: 512, graphBatchFromFourCards: 512 };
/** With chunks turned off, a prefill takes up to this many tokens. */
const UNCHUNKED_TOKENS = 16_384;
/** A larger chunk gets at most this part of the memory that the model leaves. The rest becomes cache. */
const MAX_RESERVED_PART = 0.75;
/** Weights take a little more than their files, and the fraction is rounded down. */
const SLACK_MIB = 512;
/** The least reserve, or a quarter of the grant if that is less. */
const MIN_RESERVED_MIB = 2048;

/** An estimate's allowance for the smallest chunk, on top of any server's. */
const SMALLEST_EXTRA_MIB = 1664;

const activationsMib = (chunkTokens: number): number =>
  1.5 * Math.max(chunkTokens > 0 ? chunkTokens : UNCHUNKED_TOKENS, MIN_CHUNK_TOKENS);

/** The estimate's allowance. Without a chunk of the user's, hotdesk chooses one that fits the grant. */
export const extraMibFor = (chunkTokens = MIN_CHUNK_TOKENS): number =>
  Math.ceil(SMALLEST_EXTRA_MIB + activationsMib(chunkTokens) - activationsMib(MIN_CHUNK_TOKENS));

interface SglangFlags {
  /** The user's `--chunked-prefill-size`. */
  chunkTokens: number | undefined;
  /** The copies of data-parallel attention, or 0 without it. */
  attentionCopies: number;
}

/** For each card: what to keep out of the fraction, and the prefill chunk that fits into that. */
export function reserveFor({ cards, weights }: Grant, given: SglangFlags) {
  const grantedMib = Math.min(...cards.map((card) => card.grantedMib));
  const totalMib = Math.min(...cards.map((card) => card.totalMib));
  const defaults = DEFAULTS.find(({ belowGib }) => totalMib < belowGib * 1024) ?? LARGEST;
  const batch = cards.length < 4 ? defaults.graphBatch : defaults.graphBatchFromFourCards;
  const graphsMib = batch * (2 + given.attentionCopies * (batch > 300 ? 4.5 : 3));
  const wantedMib = (tokens: number) => 512 + activationsMib(tokens) + 128 * cards.length + graphsMib;

  // The weights and one request's cache come first. A model that has not been downloaded is taken to be large.
  const { sharedMib = weights.mappedMib, cacheOnEachMib = 0 } = weights.estimate ?? {};
  const spareMib = sharedMib > 0 ? grantedMib - sharedMib / cards.length - cacheOnEachMib : grantedMib / 4;
  let fitting = defaults.chunkTokens;
  while (fitting > MIN_CHUNK_TOKENS && wantedMib(fitting) > spareMib * MAX_RESERVED_PART) fitting /= 2;
  const chunkTokens = given.chunkTokens ?? fitting;
  const affordableMib = Math.max(spareMib - SLACK_MIB, Math.min(MIN_RESERVED_MIB, grantedMib / 4));
  return { reservedMib: Math.min(wantedMib(chunkTokens), affordableMib), chunkTokens };
}
