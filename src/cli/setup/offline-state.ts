/** The state that a daemon would start with on this machine, for commands that run without a daemon. */
import type { Config } from "../../config/config.js";
import { advance, newState, type State } from "../../core/index.js";
import { fitContext, pinnedFirst, weightsFor } from "../../daemon/launch/context-fit.js";
import { variantsOf } from "../../daemon/launch/variants.js";
import { weigh } from "../../engines/sizes/weights.js";
import { readGpus } from "../../hardware/gpus.js";
import { cgroupLimits, readHost } from "../../hardware/host.js";
import { SystemTools } from "../../hardware/tools.js";
import { peekAtSizes } from "../../store/store.js";
import { stateFolder } from "../../system/home.js";

/** Also puts each recipe in `config` in its place with the context that a daemon would choose. */
export async function offlineState(config: Config, isSystem?: boolean): Promise<State> {
  const { settings, recipes, probeTimeoutMs } = config;
  const tools = Object.assign(new SystemTools(), { timeoutMs: probeTimeoutMs });
  const state = newState({ settings, tokenPrefix: "", sizes: peekAtSizes(stateFolder(isSystem)) });
  advance(
    state,
    [
      { type: "configured", settings, models: recipes.map(({ spec }) => ({ ...spec, preload: false })) },
      ...recipes.map((recipe) => ({
        type: "weighed" as const,
        model: recipe.spec.name,
        weights: weigh(recipe).weights,
      })),
      { type: "gpus_read", reading: await readGpus(tools) },
      { type: "host_read", reading: { ...readHost(cgroupLimits()), attemptMib: new Map(), wallOffsetMs: 0 } },
    ],
    0,
  );
  for (const configured of pinnedFirst(recipes)) {
    const model = configured.spec.name;
    const variants = variantsOf(configured, process.env);
    const context = fitContext(state, model, variants);
    recipes[recipes.indexOf(configured)] = variants.recipeAt(context);
    advance(state, [{ type: "weighed", model, weights: weightsFor(variants, context) }], 0);
  }
  return state;
}
