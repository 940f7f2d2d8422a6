interface Props {
  /** Counted from 0. */
  page: number;
  hasNext: boolean;
  caption: string;
  labels: [previous: string, next: string];
  turnTo(page: number): void;
}

export function Pager({ page, hasNext, caption, labels: [previous, next], turnTo }: Props) {
  if (page === 0 && !hasNext) return null;
  return (
    <div class="line foot">
      <span>{caption}</span>
      <button
        type="button"
        class="end"
        aria-disabled={page === 0}
        onClick={() => page > 0 && turnTo(page - 1)}
      >
        {previous}
      </button>
      <button type="button" aria-disabled={!hasNext} onClick={() => hasNext && turnTo(page + 1)}>
        {next}
      </button>
    </div>
  );
}
