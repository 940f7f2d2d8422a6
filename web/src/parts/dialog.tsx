import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef } from "preact/hooks";

export interface Choice {
  label: string;
  isDestructive?: boolean;
  act?(): void;
}

/** The last choice is the safe one: it has the focus, and Escape does the same. */
export function Dialog(props: {
  title: string;
  choices: Choice[];
  onClose(): void;
  children: ComponentChildren;
}) {
  const { title, choices, onClose, children } = props;
  const dialog = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  useLayoutEffect(() => {
    dialog.current?.showModal();
    dialog.current?.querySelector<HTMLElement>("button:last-child")?.focus();
  }, []);
  const choose = ({ act }: Choice) => {
    dialog.current?.close();
    onClose();
    act?.();
  };
  return (
    <dialog ref={dialog} aria-labelledby={titleId} onCancel={() => choose({ label: "" })}>
      <h2 id={titleId}>{title}</h2>
      {children}
      <div class="choices">
        {choices.map((choice) => (
          <button
            key={choice.label}
            type="button"
            data-action
            class={choice.isDestructive ? "destructive" : ""}
            onClick={() => choose(choice)}
          >
            {choice.label}
          </button>
        ))}
      </div>
    </dialog>
  );
}
