/**
 * Drops the second press of a double click, a double tap or a double Enter on a button that changes something.
 * The guard is the whole page's, because the second press may land on another button: the first may have turned
 * Load into Cancel, opened a dialog under the pointer, or closed one.
 */

const DOUBLE_MS = 500;
const SAME_PLACE_PX = 24;

export function ignoreDoublePresses(): void {
  /** The last click, if it was on such a button. A click by the keyboard is at 0, 0. */
  let first: MouseEvent | undefined;
  const onClick = (click: MouseEvent) => {
    const isSoonAndNear =
      first !== undefined &&
      click.timeStamp - first.timeStamp < DOUBLE_MS &&
      Math.hypot(click.clientX - first.clientX, click.clientY - first.clientY) < SAME_PLACE_PX;
    // `detail` counts clicks by the user's own double-click speed, which may be slower than ours.
    if (isSoonAndNear || (first && click.detail > 1)) {
      click.preventDefault();
      click.stopPropagation();
    } else first = (click.target as Element).closest("[data-action]") ? click : undefined;
  };
  const onKey = (event: KeyboardEvent) => {
    if (event.key !== "Enter" && event.key !== " ") first = undefined;
    // A key that is held down presses a button again and again.
    else if (event.repeat && event.target instanceof HTMLButtonElement) event.preventDefault();
  };
  addEventListener("click", onClick, true);
  addEventListener("keydown", onKey, true);
}
