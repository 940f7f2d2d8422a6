/** Buttons that change something. Each can ask first, and says so when it fails. */
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import type { ErrorJson } from "../../../src/api/answers.js";
import { errorOf } from "../api.js";
import { useLive } from "../live.js";
import { Dialog } from "./dialog.js";
import { Prose } from "./states.js";

/** Tells the user that an action did less than they asked for. */
export interface Shortfall {
  title: string;
  message: string;
  hint: string;
}

export const refusalOf = (error: ErrorJson): Shortfall => ({
  ...error,
  title: error.code === "daemon_unreachable" ? "That may not have worked" : "That did not work",
});

export const ShortfallDialog = ({ title, message, hint, onClose }: Shortfall & { onClose(): void }) => (
  <Dialog title={title} choices={[{ label: "Close" }]} onClose={onClose}>
    <p class="quoted">
      <Prose text={message} />
    </p>
    <p class="soft">
      <Prose text={hint} />
    </p>
  </Dialog>
);

export interface Action {
  label: string;
  /** For a screen reader, where several rows have the same button. */
  fullLabel?: string;
  /** `verb` is the label of the button that goes ahead. */
  question?: { title: string; body: ComponentChildren; verb: string; isDestructive: boolean };
  // biome-ignore lint/suspicious/noConfusingVoidType: most actions have nothing to report.
  run(): Promise<Shortfall | void>;
}

/**
 * One button can stand for several actions in turn, such as Park and Unpark, and so keep the keyboard's focus.
 * With no action there is no button, but a dialog that is open stays.
 */
export function ActionButton({ action }: { action: Action | undefined }) {
  const { refresh } = useLive();
  const [isBusy, setIsBusy] = useState(false);
  /** The dialog is about the action that was pressed, whatever the button has become since. */
  const [asked, setAsked] = useState<Action>();
  const [shortfall, setShortfall] = useState<Shortfall>();
  const perform = async ({ run }: Action) => {
    setIsBusy(true);
    setShortfall((await run().catch((cause) => refusalOf(errorOf(cause)))) ?? undefined);
    setIsBusy(false);
    refresh();
  };
  const press = (pressed: Action) => isBusy || (pressed.question ? setAsked(pressed) : perform(pressed));
  return (
    <>
      {action && (
        // A busy button is not disabled, as that would drop the keyboard's focus.
        <button
          type="button"
          data-action
          aria-label={action.fullLabel}
          aria-disabled={isBusy}
          onClick={() => press(action)}
        >
          {action.label}
        </button>
      )}
      {asked?.question && (
        <Dialog
          title={asked.question.title}
          choices={[
            {
              label: asked.question.verb,
              isDestructive: asked.question.isDestructive,
              act: () => perform(asked),
            },
            { label: "Cancel" },
          ]}
          onClose={() => setAsked(undefined)}
        >
          <p>{asked.question.body}</p>
        </Dialog>
      )}
      {shortfall && <ShortfallDialog {...shortfall} onClose={() => setShortfall(undefined)} />}
    </>
  );
}
