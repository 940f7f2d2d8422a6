/** Runs `poll` again and again, one run at a time, while the tab is visible. Returns a function that stops it. */
export function pollWhileVisible(poll: () => Promise<unknown>, periodMs: number): () => void {
  let isBusy = false;
  const run = () => {
    if (isBusy || document.hidden) return;
    isBusy = true;
    void poll().finally(() => {
      isBusy = false;
    });
  };
  const timer = setInterval(run, periodMs);
  document.addEventListener("visibilitychange", run);
  run();
  return () => {
    clearInterval(timer);
    document.removeEventListener("visibilitychange", run);
  };
}
