import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";
import { useRights, withParams } from "../api/client";
import { type Query, useQuery } from "../api/live";
import type { History, NewEmbed, Scope } from "../api/types";
import { Card, Choice, chosenOf, Empty, Loaded } from "../parts/basics";
import { Dialog, openDialog } from "../parts/dialogs";
import { act } from "../parts/toasts";
import { Link, useRoute } from "../router";
import { Plot } from "./Plot";

export const PERIODS = [
  ["3h", "3 h", 3 * 3600],
  ["6h", "6 h", 6 * 3600],
  ["12h", "12 h", 12 * 3600],
  ["1d", "1 day", 86400],
  ["1w", "1 week", 7 * 86400],
  ["1mo", "1 month", 31 * 86400],
] as const;

export interface Source {
  scope: Scope;
  subject: string;
  period: string;
  query: Query<History>;
}

export function usePeriod(): string {
  return chosenOf(PERIODS, useRoute().params.period);
}

export function PeriodChoice() {
  return <Choice name="period" title="Period" options={PERIODS} />;
}

export function useHistory(scope: Scope, subject: string, period: string, gapS = 3): Source {
  const path = withParams(`/history/${scope}`, { subject, period });
  return { scope, subject, period, query: useQuery<History>(path, "time", gapS) };
}

interface LinesProps {
  title: string;
  history: History;
  /** For `all`, only the time that has readings is shown. */
  period: string;
  names?: string[];
}

export function Lines({ title, history, period, names }: LinesProps) {
  const wanted = names?.join();
  const shown = useMemo(() => {
    const order = wanted?.split(",") ?? history.series.map((one) => one.name);
    const series = order.flatMap((name) => history.series.filter((one) => one.name === name));
    const ends = series.flatMap(({ points }) => [...points.slice(0, 1), ...points.slice(-1)]);
    const times = ends.map(([at]) => Date.parse(at) / 1000);
    const [step, now] = [history.step_s, Date.parse(history.now) / 1000];
    const length = PERIODS.find(([name]) => name === period)?.[2];
    const [from, to] = length
      ? [now - length, now]
      : [Math.min(...times) - step, Math.max(...times) + step];
    return times.length ? { series, span: { from, to, step } } : null;
  }, [history, wanted, period]);
  if (shown) return <Plot title={title} areMeans={history.are_means} {...shown} />;
  return <Empty>Nothing was recorded in this period. New readings appear by themselves.</Empty>;
}

interface ChartProps {
  title: string;
  source: Source;
  names: string[];
  tools?: ComponentChildren;
}

export function Chart({ title, source, names, tools }: ChartProps) {
  const { scope, subject, period, query } = source;
  const named = subject ? `${title}: ${scope} ${subject}` : title;
  const button = (
    <EmbedButton title={title} chart={{ title: named, scope, subject, names, period }} />
  );
  return (
    <Card title={title} tools={[tools, button]}>
      <Loaded query={query}>{(history) => <Lines {...{ title, history, period, names }} />}</Loaded>
    </Card>
  );
}

export function EmbedButton({ title, chart }: { title: string; chart: object }) {
  async function embed() {
    const made = await act<NewEmbed>("Made an embed code.", "POST", "/embeds", chart);
    if (made) openDialog(<EmbedCode embed={made} />);
  }
  if (!useRights().maySubmit) return null;
  return (
    <button type="button" class="plain" aria-label={`Embed ${title}`} onClick={embed}>
      Embed
    </button>
  );
}

function EmbedCode({ embed }: { embed: NewEmbed }) {
  const frame = document.createElement("iframe");
  Object.assign(frame, { title: embed.title, width: "720", height: "320" });
  frame.setAttribute("src", location.origin + embed.path);
  return (
    <Dialog title="Embed this chart">
      <label class="field">
        <span>Embed code</span>
        <textarea
          readOnly
          rows={4}
          value={frame.outerHTML}
          onFocus={(e) => e.currentTarget.select()}
        />
      </label>
      <p class="muted">
        It is shown only now. Anyone who has it sees this one chart, live, until you revoke it under{" "}
        <Link to="/embeds">Embeds</Link>.
      </p>
    </Dialog>
  );
}
