/** Metrics: one job's curves, and a sweep's runs side by side. */

import { withParams } from "../api/client";
import { useQuery } from "../api/live";
import type { Curve, Group, JobDetail, Result, Results } from "../api/types";
import { EmbedButton } from "../charts/Chart";
import { CurvePlot } from "../charts/CurvePlot";
import { dollars, duration, metric, number, size } from "../format";
import { Badge, Card, Loaded } from "../parts/basics";
import { go, Link, pathTo, useRoute } from "../router";

const MOST_CHARTS = 6;
const MOST_ROWS = 50;
const POINTS = 400;
const GAP_S = 2;

export function JobCurves({ job }: { job: JobDetail }) {
  const names = useQuery<Results>(`/results?ids=${job.id}`, "time", GAP_S).data?.metrics ?? [];
  const shown = lossFirst(names).slice(0, MOST_CHARTS);
  const others = names.filter((name) => !shown.includes(name));
  const about = { ids: `${job.id}`, subject: `job ${job.id}` };
  if (!names.length) return null;
  return (
    <div class="charts">
      {shown.map((name) => (
        <Curves key={name} names={[name]} {...about} />
      ))}
      {others.length > 0 && <Curves names={others} {...about} />}
    </div>
  );
}

export function SweepResults({ group }: { group: Group }) {
  const { sort, desc } = useRoute().params;
  const ids = `${group.id}-${group.id + group.size - 1}`;
  const path = withParams("/results", { ids, sort, desc, limit: MOST_ROWS });
  const query = useQuery<Results>(path, "time", GAP_S);
  if (!sort && !query.data?.metrics.length) return null;
  return (
    <Loaded query={query}>
      {(results) => (
        <>
          <Curves
            names={lossFirst(results.metrics, sort)}
            ids={results.rows.map((row) => row.id).join()}
            subject={group.name}
          />
          <Card title="Results">
            <ResultTable results={results} />
            {results.total > MOST_ROWS && (
              <p class="muted">
                The first {MOST_ROWS} of {number(results.total)}. For them all:{" "}
                <code>stoker results {ids} --csv</code>
              </p>
            )}
          </Card>
        </>
      )}
    </Loaded>
  );
}

function lossFirst(names: string[], first?: string): string[] {
  const rank = (name: string) => (name === first ? 0 : name.includes("loss") ? 1 : 2);
  return names.toSorted((a, b) => rank(a) - rank(b));
}

/** With several names, the address says which is shown. */
function Curves({ names, ids, subject }: { names: string[]; ids: string; subject: string }) {
  const { params, here } = useRoute();
  const name = names.find((one) => one === params.metric) ?? names[0];
  const path = name ? withParams("/curves", { ids, metric: name, points: POINTS }) : null;
  const query = useQuery<Curve[]>(path, "time", GAP_S);
  if (!name) return null;
  const choice = names.length > 1 && (
    <select
      aria-label="Metric"
      value={name}
      onChange={(event) => go(here({ metric: event.currentTarget.value }), true)}
    >
      {names.map((one) => (
        <option key={one}>{one}</option>
      ))}
    </select>
  );
  const chart = { scope: "job", names: [name], period: "all", curves_of: ids };
  const embed = <EmbedButton title={name} chart={{ ...chart, title: `${name}: ${subject}` }} />;
  return (
    <Card title={name} tools={[choice, embed]}>
      <Loaded query={query}>{(curves) => <CurvePlot title={name} curves={curves} />}</Loaded>
    </Card>
  );
}

type Column = [key: string, title: string, cell: (row: Result) => string | undefined];

function ResultTable({ results }: { results: Results }) {
  const hasCost = results.rows.some((row) => row.cost);
  const columns: Column[] = [
    ...results.parameters.map((name): Column => [name, name, (row) => row.parameters[name]]),
    ...results.metrics.map((name): Column => {
      const title = results.parameters.includes(name) ? `metric_${name}` : name;
      return [title, title, (row) => metric(row.metrics[name])];
    }),
    ["time", "Time", (row) => duration(row.ran_s)],
    ["vram", "Peak VRAM", (row) => size(row.vram_peak_bytes)],
    ...(hasCost ? [["cost", "Cost", (row) => dollars(row.cost ?? 0)] as Column] : []),
  ];
  return (
    <div class="sideways">
      <table>
        <thead>
          <tr>
            <SortingHead name="id" title="ID" />
            <th>State</th>
            {columns.map(([key, title]) => (
              <SortingHead key={key} name={key} title={title} />
            ))}
          </tr>
        </thead>
        <tbody>
          {results.rows.map((row) => (
            <tr key={row.id}>
              <td class="right">
                <Link to={pathTo("jobs", row.id)}>{row.id}</Link>
              </td>
              <td>
                <Badge state={row.state} />
              </td>
              {columns.map(([key, , cell]) => (
                <td key={key} class="right">
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

function SortingHead({ name, title }: { name: string; title: string }) {
  const { params, here } = useRoute();
  const order = params.sort !== name ? undefined : params.desc ? "descending" : "ascending";
  return (
    <th class="right" aria-sort={order}>
      <Link to={here({ sort: name, desc: order === "ascending" ? 1 : null })}>{title}</Link>
    </th>
  );
}
