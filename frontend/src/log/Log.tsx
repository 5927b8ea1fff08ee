import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Job } from "../api/types";
import { count, number } from "../format";
import { Card, Choice, chosenOf, Empty } from "../parts/basics";
import { go, useRoute } from "../router";
import { follow } from "./follow";
import { Screen, type Span } from "./screen";

const LINES_DRAWN = 2000;
const REDRAW_MS = 100;
const ATTEMPTS_OFFERED = 8;
const RANKS_OFFERED = 4; // The table of nodes leads to the others.

export function Log({ job }: { job: Job }) {
  const { params, here } = useRoute();
  const numbers = Array.from({ length: job.attempts }, (_, n) => job.attempts - n).filter(
    (number, place) => place < ATTEMPTS_OFFERED || `${number}` === params.attempt,
  );
  const attempts = numbers.map((n) => [`${n}`, `Attempt ${n}`] as const);
  const attempt = Number(chosenOf(attempts, params.attempt));
  const offered = job.placements.filter(
    ({ rank }) => rank < RANKS_OFFERED || `${rank}` === params.rank,
  );
  const ranks = [
    ["all", "All"] as const,
    ...offered.map(({ rank }) => [`${rank}`, `Rank ${rank}`] as const),
  ];
  const rank = chosenOf(ranks, params.rank).replace("all", "");
  const tools = job.attempts > 0 && (
    <>
      {attempts.length > 1 && <Choice name="attempt" title="Attempt" options={attempts} />}
      {ranks.length > 2 && <Choice name="rank" title="Rank" options={ranks} />}
      <input
        type="search"
        aria-label="Search the log"
        placeholder="Search the log"
        value={params.find ?? ""}
        onInput={(event) => go(here({ find: event.currentTarget.value }), true)}
      />
      <a
        class="button"
        href={`/api/v1/jobs/${job.id}/log.txt?attempt=${attempt}${rank && `&rank=${rank}`}`}
        download
      >
        Download
      </a>
    </>
  );
  const isBetween = attempt === job.attempts && ["queued", "held"].includes(job.state);
  return (
    <Card title="Log" tools={tools}>
      {attempt > 0 && isBetween && (
        <p class="muted">
          This is attempt {attempt}. The log of attempt {attempt + 1} appears when that starts.
        </p>
      )}
      {attempt ? (
        <Output
          key={`${attempt}.${rank}`}
          job={job.id}
          attempt={attempt}
          rank={rank}
          find={params.find ?? ""}
        />
      ) : (
        <Empty>It has not started, so it has printed nothing.</Empty>
      )}
    </Card>
  );
}

interface OutputProps {
  job: number;
  attempt: number;
  rank: string;
  find: string;
}

function Output({ job, attempt, rank, find }: OutputProps) {
  const [screen] = useState(() => new Screen());
  const [, redraw] = useState(0);
  const [error, setError] = useState("");
  const [isLoaded, setLoaded] = useState(false);
  const box = useRef<HTMLElement>(null);
  const isAtEnd = useRef(true);
  useEffect(() => {
    const stop = new AbortController();
    let isDue = false;
    const draw = () => {
      isDue = false;
      redraw((n) => n + 1);
    };
    const onText = (text: string) => {
      screen.write(text);
      if (!isDue) setTimeout(draw, REDRAW_MS);
      isDue = true;
    };
    follow(job, attempt, rank, onText, () => setLoaded(true), stop.signal).catch((failure) =>
      setError(failure.message),
    );
    return () => stop.abort();
  }, [job, attempt, rank, screen]);
  useLayoutEffect(() => {
    if (isAtEnd.current) box.current?.scrollTo(0, box.current.scrollHeight);
  });

  const needle = find.toLowerCase();
  const all = screen.lines.map((spans, n) => ({ spans, number: screen.dropped + n + 1 }));
  if (!all.at(-1)?.spans.length) all.pop();
  const found = needle
    ? all.filter(({ spans }) => textOf(spans).toLowerCase().includes(needle))
    : all;
  const onScroll = ({ target }: Event) => {
    const { scrollTop, scrollHeight, clientHeight } = target as HTMLElement;
    isAtEnd.current = scrollHeight - scrollTop - clientHeight < 30;
  };
  if (error) return <Empty>{error}</Empty>;
  return (
    <>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, so keys must reach it */}
      <section class="log" aria-label="Output" tabIndex={0} ref={box} onScroll={onScroll}>
        {found.slice(-LINES_DRAWN).map(({ spans, number }) => (
          <div key={number} data-number={number}>
            {needle
              ? marked(textOf(spans), needle)
              : spans.map((span, n) => (
                  <span key={n} class={span.classes}>
                    {span.text}
                  </span>
                ))}
          </div>
        ))}
        {!all.length && <p>{isLoaded ? "No output." : "Loading…"}</p>}
      </section>
      <p class="muted">
        {needle && `Found in ${count(found.length, "line")} of the last ${number(all.length)}. `}
        {found.length > LINES_DRAWN &&
          `The last ${number(LINES_DRAWN)} are shown. Download the log for all of it.`}
      </p>
    </>
  );
}

function textOf(spans: Span[]): string {
  return spans.map((span) => span.text).join("");
}

function marked(text: string, needle: string) {
  const pattern = new RegExp(`(${needle.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i");
  return text.split(pattern).map((part, n) => (n % 2 ? <mark key={n}>{part}</mark> : part));
}
