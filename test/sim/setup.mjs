// A random machine, with its config and the kinds of trouble that it has.
export const GIB = 1024;
export const MODEL_NAMES = ["a", "b", "c", "d", "e"];

export function randomSetup(chance, seed) {
  const oneOf = (...choices) => chance.among(choices);
  const parksOften = seed % 3 === 0;
  const listsProcesses = parksOften || chance.odds(0.7);
  return {
    /** Jobs are long and have one card, so that parking is not rare. */
    parksOften,
    cardsMib: Array.from({ length: oneOf(1, 1, 2, 3) }, () => oneOf(12, 24, 24) * GIB),
    listsProcesses,
    /** Every use of a card is listed, with its owner. */
    exact: listsProcesses && chance.odds(0.7),
    /** Nothing takes more than it was granted, and nothing foreign arrives. */
    tame: chance.odds(0.5),
    actions: oneOf(30, 100, 300),
    actionGapMs: oneOf(parksOften ? 300_000 : 2000, 30_000, 120_000, 300_000),
    maxLive: parksOften ? 6 : oneOf(1, 2, 3, 3, 6, 6, 20),
    /** With a small share for each turn, even an array of three goes through the backlog. */
    jobsPerTurn: { 3: 2, 5: 1 }[seed % 7] ?? 100,
    faultGapMs: oneOf(20_000, 120_000, 600_000),
    hasModelSets: chance.odds(0.2),
    crashOdds: oneOf(0, 0.002, 0.02),
    parkObstacle: parksOften ? null : oneOf(null, null, "the driver is too old"),
    settings: {
      memoryBudget: oneOf("auto", (parksOften ? 32 : 16) * GIB),
      cpuBudget: oneOf("auto", 400),
      headroomMib: 256,
      foreignToleranceMib: GIB,
      skippedIds: [],
      exclude: [],
      modelRoom: seed % 4 === 0 ? [{ selector: "0", share: 7 * GIB }] : [],
      onOverrun: oneOf("warn", "warn", "stop"),
      turnMs: oneOf(1000, 30_000),
      queueTimeoutMs: oneOf(20_000, 600_000),
      drainMs: oneOf(2000, 60_000),
      graceMs: oneOf(0, 10_000, 60_000),
      patienceMs: oneOf(20_000, 120_000),
      idleWhenWantedMs: 40_000,
      warnMs: 10_000,
      parking: {
        enabled: parksOften || chance.odds(0.9),
        allJobs: chance.odds(parksOften ? 0.9 : 0.5),
        maxMemoryMib: oneOf(Infinity, Infinity, 14 * GIB),
      },
      projects: new Map([["p", { minJobs: oneOf(0, 1), hostShare: oneOf(1, 0.5) }]]),
      caps: { gpus: Infinity, vramMib: Infinity, sessions: oneOf(Infinity, 1) },
      capsFor: new Map([
        ["bo", { gpus: oneOf(1, Infinity), vramMib: oneOf(14 * GIB, Infinity), sessions: 2 }],
      ]),
    },
  };
}

const sometimesInContainer = (chance) =>
  chance.odds(0.15) && { container: { driver: "docker", image: chance.oneOf("small", "large") } };

export function randomClaim(chance, { mustBeSized }) {
  const gpus = chance.oneOf(0, 1, 1, 1, 1, 2, mustBeSized ? 1 : "every");
  const sizes = [
    3 * GIB,
    3 * GIB,
    7 * GIB,
    11 * GIB,
    20 * GIB,
    { percent: 40 },
    "whole",
    mustBeSized ? GIB : null,
  ];
  return {
    gpus,
    vram: gpus === 0 || gpus === "every" ? null : chance.among(sizes),
    selectors: gpus === 1 && chance.odds(0.15) ? ["0"] : [],
    memoryMib: chance.oneOf(mustBeSized ? GIB : null, GIB, 6 * GIB),
    centiCpus: chance.oneOf(0, 0, 100, 200),
  };
}

/** Its `spec` is what the core sees. The rest is how the engine behaves. */
export function randomModel(chance, name, version, { exact, tame, settings, hasModelSets }) {
  const outside = !exact && chance.odds(0.2);
  const spec = {
    name,
    fingerprint: `${name}${version}`,
    claim: randomClaim(chance, { mustBeSized: false }),
    address: chance.odds(0.15) ? "localhost:8080" : null,
    mayRunOutside: outside,
    pinned: chance.odds(0.1),
    preload: chance.odds(0.2),
    ttlMs: chance.oneOf(Infinity, 5000, 60_000),
    lingerMs: chance.oneOf(0, 0, 5000),
    drainMs: settings.drainMs,
    ...(chance.odds(0.35) && { sleep: chance.odds(0.4) ? "park" : { keepsWeights: chance.odds(0.7) } }),
    ...(chance.odds(0.15) && { sizesItself: true }),
    ...(chance.odds(0.15) && { startsAlone: true }),
    ...sometimesInContainer(chance),
    ...(hasModelSets && { runsWith: [1, 2].map(() => MODEL_NAMES.filter(() => chance.odds(0.5))) }),
  };
  // The last model is often the first one's copy on the CPU.
  if (name === MODEL_NAMES.at(-1) && !spec.container && !spec.sleep && !outside)
    Object.assign(spec, {
      copyOf: MODEL_NAMES[0],
      claim: { ...spec.claim, gpus: 0, vram: null, selectors: [] },
      pinned: false,
      preload: false,
      runsWith: undefined,
    });
  const estimate = {
    sharedMib: chance.oneOf(2, 9, 30) * GIB,
    eachMib: 512,
    memoryMib: 128,
    onCpuMib: 2 * GIB,
    parts: {},
    cardCounts: chance.oneOf([1], [1, 2, 3]),
    spillableMib: 2 * GIB,
    bound: chance.oneOf(undefined, undefined, "least", "most"),
    spreadsEvenly: chance.odds(0.7),
  };
  return {
    spec,
    outside,
    weights: { mappedMib: chance.oneOf(0, 4 * GIB), stamp: "", ...(chance.odds(0.5) && { estimate }) },
    /** It takes what it likes, whatever it was granted. */
    isGreedy: !tame && chance.odds(0.2),
    missing: chance.odds(0.03),
    crashOdds: chance.oneOf(0, 0, 0, 0.3, 1),
    loadMs: chance.oneOf(100, 5000, 60_000),
    takesMib: chance.oneOf(2, 6, 10, 24) * GIB,
  };
}

export function randomSubmission(chance, { nowWallMs, earlierIds, parent, tame, parksOften, hasBacklog }) {
  const kind = chance.oneOf("job", "job", "job", "job", "session", "reservation");
  const isJob = kind === "job";
  const sometimes = (odds, value, otherwise) => (isJob && chance.odds(odds) ? value : otherwise);
  const claim = randomClaim(chance, { mustBeSized: true });
  if (parksOften && chance.odds(0.8))
    Object.assign(claim, { gpus: 1, vram: chance.oneOf(7 * GIB, 11 * GIB, "whole") });
  if (claim.gpus > 0 && chance.odds(0.03)) claim.vram = 100 * GIB;
  const owner = chance.oneOf("admin", "ana", "bo");
  const task = {
    start: kind === "reservation" ? "none" : "daemon",
    onConflict: chance.odds(0.75)
      ? "wait"
      : chance.oneOf("fail", "replace", tame ? "replace" : "best_effort"),
    mayReplaceJobs: chance.odds(0.5),
    ...(owner !== "admin" && { limitedTo: owner }),
    timeLimitMs: chance.odds(0.2) ? 30_000 : null,
    clocks: isJob ? null : { idleMs: chance.oneOf(20_000, 120_000), maxMs: chance.oneOf(null, 200_000) },
    notBeforeWallMs: sometimes(0.05, nowWallMs + 60_000, null),
    after: earlierIds.length > 0 ? sometimes(0.15, [chance.among(earlierIds)], []) : [],
    ...(chance.odds(0.3) && isJob && { afterAny: earlierIds, needsFailure: chance.odds(0.3) }),
    needs: sometimes(0.12, [chance.among(MODEL_NAMES)], []),
    retriesLeft: sometimes(0.3, chance.oneOf(1, 2), 0),
    preemptible: sometimes(0.25, true, false),
    preemptions: 0,
    ...(chance.odds(0.3) && { park: chance.odds(0.7) }),
    killAfterMs: null,
    parent: sometimes(0.05, parent, null),
    adopted: false,
    ...(kind !== "reservation" && sometimesInContainer(chance)),
  };
  if (kind === "session" && task.clocks.maxMs === null) task.isKernel = true;
  if (isJob && task.timeLimitMs !== null)
    task.warningSignal = { name: "SIGUSR1", number: 10, beforeMs: 10_000 };
  return {
    kind,
    claim,
    owner,
    task,
    withinParent: null,
    details: null,
    project: chance.oneOf(null, "p", "q"),
    priority: chance.oneOf(0, 0, 0, 1, -1),
    array:
      task.onConflict === "wait"
        ? sometimes(hasBacklog ? 0.3 : 0.1, { indices: [1, 2, 3], limit: chance.oneOf(null, 2) }, null)
        : null,
  };
}
