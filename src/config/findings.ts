import { fail } from "../common/problem.js";
import type { KeyPath, YamlSource } from "./source.js";

const MAX_SHOWN = 20;

type KeyReporter = (key: string | null, message: string) => void;

/** Findings about one model. `refuse` is an error, but only a warning in a llama-swap file. */
export interface ModelFindings {
  error: KeyReporter;
  warn: KeyReporter;
  refuse: KeyReporter;
}

/** Errors and warnings about a config, each with its file, line and key. */
export class Findings {
  readonly warnings: string[] = [];
  private readonly warned = new Set<string>();
  private readonly errors: string[] = [];

  constructor(private readonly source: YamlSource) {}

  warn(path: KeyPath, message: string): void {
    this.warnings.push(this.describe(path, message));
  }

  /** Warns only once of a key that many models may repeat. */
  warnOnce(path: KeyPath, message: string): void {
    const key = `${String(path.at(-1))} ${message}`;
    if (!this.warned.has(key)) this.warn(path, message);
    this.warned.add(key);
  }

  warnInert(path: KeyPath): void {
    this.warnOnce(path, "hotdesk does not act on this llama-swap key.");
  }

  error(path: KeyPath, message: string): void {
    this.errors.push(this.describe(path, message));
  }

  /** A misspelt key is often the cause of an error, so the warnings are shown with it. */
  failOnErrors(): void {
    if (this.errors.length === 0) return;
    const lines = [...this.errors, ...this.warnings.map((warning) => `warning: ${warning}`)];
    const more = lines.length > MAX_SHOWN ? [`and ${lines.length - MAX_SHOWN} more`] : [];
    const message = [...lines.slice(0, MAX_SHOWN), ...more].join("\n");
    fail("invalid_config", message, "Fix the config, and test it with `hotdesk check`.");
  }

  private describe(path: KeyPath, message: string): string {
    const key = path.filter((part) => typeof part === "string").join(".");
    return [this.source.locate(path), key, message].filter(Boolean).join(": ");
  }
}
