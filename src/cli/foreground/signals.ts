import { constants } from "node:os";
import { isatty } from "node:tty";
import { isInForeground } from "../../system/proc.js";

const SIGNALS = ["SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP"] as const;

/** Whether all three streams are a terminal that is ours to put into raw mode. */
export const ownsTerminal = (): boolean => [0, 1, 2].every(isatty) && isInForeground();

/**
 * With a terminal, the command shares our process group, and gets Ctrl-C, Ctrl-Z and a hang-up as
 * any command would. With none (a script, `nohup`) it gets a group of its own, and we pass signals on.
 * Node forgets that `nohup` told it to ignore a hang-up, so without a terminal SIGHUP is always ignored.
 */
export class Signals {
  readonly hasTerminal = [0, 1, 2].some(isatty);
  received: NodeJS.Signals | undefined;
  private fromKeyboard = false;

  constructor(onSignal: (signal: NodeJS.Signals, hasReachedGroup: boolean) => void) {
    for (const signal of SIGNALS) {
      process.on(signal, () => {
        if (signal === "SIGHUP" && !this.hasTerminal) return;
        this.received = signal;
        this.fromKeyboard =
          this.hasTerminal && (signal === "SIGINT" || signal === "SIGQUIT") && isInForeground();
        onSignal(signal, this.fromKeyboard);
      });
    }
  }

  /** A shell ends its loop at Ctrl-C only if the command dies of the signal. */
  dieAsTheCommandDid(exitCode: number): void {
    if (!this.fromKeyboard || this.received !== "SIGINT" || exitCode !== 128 + constants.signals.SIGINT)
      return;
    process.removeAllListeners("SIGINT").kill(process.pid, "SIGINT");
  }
}
