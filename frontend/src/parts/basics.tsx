import type { ComponentChildren } from "preact";
import type { Query } from "../api/live";
import { number } from "../format";
import { Link, useRoute } from "../router";

/** Each state has a shape and a word, so that colour is never the only sign. */
const STATES: Record<string, [tone: string, sign: string, word?: string]> = {
  free: ["good", "○"],
  online: ["good", "●"],
  open: ["good", "●"],
  active: ["good", "●"],
  available: ["good", "✓"],
  launching: ["active", "◔"],
  booting: ["active", "◑"],
  terminating: ["warn", "■"],
  deleting: ["warn", "■"],
  out_of_budget: ["warn", "$", "out of budget"],
  warning: ["warn", "▲", "active, with a warning"],
  failing: ["bad", "▲"],
  unavailable: ["bad", "✕"],
  succeeded: ["good", "✓"],
  busy: ["active", "●"],
  starting: ["active", "◔"],
  running: ["active", "▶"],
  idle: ["warn", "◐", "held, idle"],
  outside: ["other", "◆", "outside use"],
  stopping: ["warn", "■"],
  held: ["warn", "‖"],
  paused: ["warn", "‖"],
  draining: ["warn", "▽"],
  drained: ["quiet", "▽"],
  reserved: ["quiet", "◇"],
  scheduled: ["quiet", "…"],
  lapsed: ["quiet", "⊘"],
  queued: ["quiet", "…"],
  cancelled: ["quiet", "⊘"],
  unknown: ["quiet", "?"],
  failed: ["bad", "✕"],
  faulty: ["bad", "▲"],
  silent: ["bad", "?"],
  unreachable: ["bad", "✕"],
};

export function toneOf(state: string): string {
  return STATES[state]?.[0] ?? "quiet";
}

export function Badge({ state, text }: { state: string; text?: string }) {
  const [tone, sign, word] = STATES[state] ?? ["quiet", "●"];
  return (
    <span class={`badge ${tone}`} data-sign={sign}>
      {text ?? word ?? state}
    </span>
  );
}

interface CardProps {
  title: ComponentChildren;
  tools?: ComponentChildren;
  children: ComponentChildren;
}

export function Card({ title, tools, children }: CardProps) {
  return (
    <section class="card">
      <header>
        <h2>{title}</h2>
        <div class="tools">{tools}</div>
      </header>
      {children}
    </section>
  );
}

export function Empty({ children }: { children: ComponentChildren }) {
  return <p class="empty">{children}</p>;
}

export function Loaded<T>(props: { query: Query<T>; children: (data: T) => ComponentChildren }) {
  const { data, error } = props.query;
  return (
    <>
      {error && (
        <p class="notice bad" role="alert">
          {error} {data !== undefined && "What is shown may be out of date."}
        </p>
      )}
      {data !== undefined ? props.children(data) : !error && <p class="empty loading">Loading…</p>}
    </>
  );
}

export function Facts({ rows }: { rows: [string, ComponentChildren][] }) {
  return (
    <dl class="facts">
      {rows.map(
        ([name, value]) =>
          Boolean(value) && (
            <div key={name}>
              <dt>{name}</dt>
              <dd>{value}</dd>
            </div>
          ),
      )}
    </dl>
  );
}

/** A heading that starts with `>` is aligned right, and one with `~` is left out on a phone. */
export function Table({ heads, children }: { heads: string[]; children: ComponentChildren }) {
  return (
    <table>
      <thead>
        <tr>
          {heads.map((head) => (
            <th
              key={head}
              class={`${head.includes(">") ? "right" : ""} ${head.includes("~") ? "wide" : ""}`}
            >
              {head.replace(/[>~]/g, "")}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>{children}</tbody>
    </table>
  );
}

/** Links that each set one parameter of the address. The first is the default. */
export function Choice({
  name,
  title,
  options,
}: {
  name: string;
  title: string;
  options: Options;
}) {
  const { params, here } = useRoute();
  const chosen = chosenOf(options, params[name]);
  return (
    <nav class="choice" aria-label={title}>
      {options.map(([value, text]) => (
        <Link key={value} to={here({ [name]: value, page: null })} current={value === chosen}>
          {text}
        </Link>
      ))}
    </nav>
  );
}

export type Options = readonly (readonly [value: string, text: string, ...unknown[]])[];

export function chosenOf(options: Options, value: string | undefined): string {
  return (options.find((option) => option[0] === value) ?? options[0])?.[0] ?? "";
}

export const PAGE_SIZE = 50;

export function usePageOffset(): number {
  const page = Number.parseInt(useRoute().params.page ?? "", 10);
  return (page > 0 ? page - 1 : 0) * PAGE_SIZE;
}

export function Pager({ total }: { total: number }) {
  const { here } = useRoute();
  const offset = usePageOffset();
  const page = offset / PAGE_SIZE + 1;
  if (total <= PAGE_SIZE && !offset) return null;
  const last = Math.max(1, Math.ceil(total / PAGE_SIZE));
  if (page > last) {
    return (
      <Empty>
        The list ends before this page. <Link to={here({ page: last })}>Go to its last</Link>
      </Empty>
    );
  }
  return (
    <nav class="pager" aria-label="Pages">
      {page > 1 && <Link to={here({ page: page - 1 })}>Previous</Link>}
      <span>
        Page {number(page)} of {number(last)}
      </span>
      {page < last && <Link to={here({ page: page + 1 })}>Next</Link>}
    </nav>
  );
}

/** The server's own words, in which backticks mark a command. */
export function Prose({ text }: { text: string }) {
  return <>{text.split("`").map((part, n) => (n % 2 ? <code key={n}>{part}</code> : part))}</>;
}
