/** Which of a terminal's variables the daemon needs as a service, and which of those a unit file must not hold. */

/** Where programs, libraries, caches and certificates are found. */
const PATHS =
  /^(PATH|LD_(LIBRARY_PATH|PRELOAD)|(C|LIBRARY_)PATH|CC|CXX|TMPDIR|XDG_(CACHE|CONFIG|DATA)_HOME|VIRTUAL_ENV|CONDA_PREFIX|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|HOTDESK_(RUNTIME_DIR|NVML|ROOTFS))$/;
const PROXIES = /^(https?|all|no)_proxy$/i;
const MODEL_STORES = /^(HF_|HUGGING|TRANSFORMERS_|MODELSCOPE_|TIKTOKEN_|UV_)/;
const ENGINES = /^(OLLAMA|LLAMA|GGML|VLLM|SGLANG|SGL|MLX|WHISPER)_/;
const FRAMEWORKS = /^(PYTHON|PYTORCH_|TORCH|TRITON_|FLASHINFER_|OMP_|MKL)/;
const GPU_LIBRARIES = /^(CUDA|(NCCL|ROCM|ROCBLAS|HIP|HSA|MIOPEN|VK|RADV|ONEAPI|SYCL|ZES)_)/;
const RUNTIMES = /^(DOCKER|CONTAINER|REGISTRY_AUTH)_/;
const NEEDED = [PATHS, PROXIES, MODEL_STORES, ENGINES, FRAMEWORKS, GPU_LIBRARIES, RUNTIMES];
/** hotdesk chooses the cards for each lease. */
const CHOOSES_CARDS = /_VISIBLE_DEVICES$/;

const SECRET_NAME = /KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|HEADER/i;
/** An address with a user or a query in it. A proxy's address may have no scheme. */
const SECRET_VALUE = /:\/\/.*[@?]|^[^/]*@/s;

interface ServiceEnvironment {
  /** Variables for the unit, which every user can read. */
  open: Record<string, string>;
  /** Names of variables for the private environment file. */
  secret: string[];
}

const isNeeded = (name: string): boolean =>
  NEEDED.some((kind) => kind.test(name)) && !CHOOSES_CARDS.test(name);

/** A variable that `configText` reads as `${env.NAME}` is needed too, and is taken for a secret unless it is a known path. */
export function serviceEnvironment(env: NodeJS.ProcessEnv, configText: string): ServiceEnvironment {
  const inConfig = new Set([...configText.matchAll(/\$\{env\.(\w+)\}/g)].map(([, name]) => name));
  const found: ServiceEnvironment = { open: {}, secret: [] };
  for (const name of Object.keys(env).sort()) {
    const value = env[name];
    // systemd sets these three itself.
    if (!value || !/^[a-z_]\w*$/i.test(name) || /^(HOME|USER|LOGNAME)$/.test(name)) continue;
    if (!isNeeded(name) && !inConfig.has(name)) continue;
    const isSecret = inConfig.has(name) || SECRET_NAME.test(name) || SECRET_VALUE.test(value);
    if (isSecret && !PATHS.test(name)) found.secret.push(name);
    else found.open[name] = value;
  }
  return found;
}

/** Shell commands that append these variables to the private environment file. The commands hold no value. */
export function commandsToSave(names: string[], folder: string): string[] {
  if (names.length === 0) return [];
  const path = `${folder}/environment`;
  return [
    `mkdir -p ${folder} && touch ${path} && chmod 600 ${path}`,
    // In an environment file, a backslash keeps the next character as it is.
    `env | grep -E '^(${names.join("|")})=' | sed 's/[^[:alnum:]_=:@.,/+-]/\\\\&/g' >> ${path}`,
  ];
}
