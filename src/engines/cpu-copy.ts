/** A model's copy on the CPU, which answers while the model gets no room on a card. To the core it is one more model. */
import { sizingEngineOf } from "./index.js";
import type { Recipe } from "./recipe.js";

export const cpuCopyNameOf = (model: string): string => `${model}@cpu`;

/** Completes "It cannot fall back to the CPU, as …". */
export function obstacleToCpuCopy(recipe: Recipe): string | undefined {
  const { spec } = recipe;
  const engine = sizingEngineOf(recipe);
  if (engine?.sizesItself) return `${engine.name} does not run there as it is`;
  if (spec.claim.gpus === 0) return "it runs there already";
  if (spec.address !== null) return "its port is fixed";
  if (spec.mayRunOutside || recipe.container) return "it runs in a container, or elsewhere";
  return engine?.onCpu && !engine.onCpu.command(recipe) ? "its flags choose GPUs" : undefined;
}

/** Only variables keep a copy off the cards, and a wrapper such as `sudo` or `ssh` would drop them. */
export function hasCpuCopyByDefault({ isWritten, engine, argv }: Recipe): boolean {
  const [program = "", subcommand = ""] = argv;
  const named = { engine: null, argv: /(^|\/)llama$/.test(program) ? [program, subcommand] : [program] };
  return (isWritten ? sizingEngineOf(named) : engine)?.onCpu !== undefined;
}

export function cpuCopyOf(recipe: Recipe): Recipe {
  const { sleep: _, runsWith: __, ...spec } = recipe.spec;
  return {
    ...recipe,
    spec: {
      ...spec,
      name: cpuCopyNameOf(spec.name),
      claim: { gpus: 0, vram: null, selectors: [], memoryMib: null, centiCpus: 0 },
      pinned: false,
      preload: false,
      copyOf: spec.name,
    },
    ...sizingEngineOf(recipe)?.onCpu?.command(recipe),
    aliases: [],
    fallback: null,
  };
}
