import { withParams } from "../api/client";
import { useQuery } from "../api/live";
import type { JobUsage, Usage as Row } from "../api/types";
import { dollars, figure, label, UNKNOWN } from "../format";
import { Card, Choice, Empty, Loaded, Table } from "../parts/basics";
import { Link, pathTo, useRoute, useTitle } from "../router";

const PERIODS = [
  ["1d", "1 day", 86400],
  ["1w", "1 week", 7 * 86400],
  ["1mo", "1 month", 31 * 86400],
  ["all", "All time", null],
] as const;
const ORDERS = [
  ["held", "Most held"],
  ["idle", "Most wasted"],
] as const;
const WASTERS = 10;

function useUsage<T>(by: string, mostWasteful?: number) {
  const { period } = useRoute().params;
  const since_s = (PERIODS.find(([name]) => name === period) ?? PERIODS[0])[2];
  return useQuery<T[]>(
    withParams("/usage", { by, since_s, most_wasteful: mostWasteful }),
    "time",
    15,
  );
}

export function Usage() {
  useTitle("Usage");
  return (
    <>
      <header class="heading">
        <h1>Usage</h1>
        <Choice name="period" title="Period" options={PERIODS} />
      </header>
      <Hours by="user" />
      <Hours by="project" />
      <Hours by="queue" />
      <Hours by="pool" />
      <Wasters />
    </>
  );
}

function hours(amount: number | null): string {
  if (amount == null) return UNKNOWN;
  return amount > 0 && amount < 0.005 ? "< 0.01" : amount.toFixed(amount < 10 ? 2 : 1);
}

function busyPart(row: Row): string {
  const { gpu_hours_busy: busy, gpu_hours_measured: measured } = row;
  return figure(measured && busy != null ? (100 * busy) / measured : null, "%");
}

function total(rows: Row[]): Row {
  const sum = (key: keyof Row) => rows.reduce((so, row) => so + Number(row[key] ?? 0), 0);
  return {
    jobs: sum("jobs"),
    gpu_hours_held: sum("gpu_hours_held"),
    gpu_hours_busy: sum("gpu_hours_busy"),
    gpu_hours_idle: sum("gpu_hours_idle"),
    gpu_hours_measured: sum("gpu_hours_measured"),
    gpu_hours_unmeasured: sum("gpu_hours_unmeasured"),
    cost: rows.some((row) => row.cost != null) ? sum("cost") : null,
  };
}

function Hours({ by }: { by: "user" | "project" | "queue" | "pool" }) {
  const query = useUsage<Row>(by);
  const order = useRoute().params.order === "idle" ? "gpu_hours_idle" : "gpu_hours_held";
  if (by === "pool" && !query.data?.some((row) => !row.pool?.startsWith("("))) return null;
  if (by === "project" && !query.data?.some((row) => row.project)) return null;
  const orders = by === "user" && <Choice name="order" title="Order" options={ORDERS} />;
  return (
    <Card title={`GPU-hours by ${by}`} tools={orders}>
      <Loaded query={query}>
        {(found) => {
          if (!found.length) return <Empty>No job ran in this period. Try a longer one.</Empty>;
          const rows = [...found].sort((a, b) => (b[order] ?? 0) - (a[order] ?? 0));
          const most = Math.max(...rows.map((row) => row.gpu_hours_held)) || 1;
          const all = total(rows);
          const heads = [
            label(by),
            "~Busy, idle, unmeasured",
            ">Held",
            ">Busy",
            ">Idle",
            ">Unmeasured",
            "~>Busy when measured",
          ];
          return (
            <Table heads={[...heads, ...(all.cost == null ? [] : ["~>Cost"])]}>
              {rows.map((row) => (
                <tr key={row[by]}>
                  <td>
                    {by === "pool" || by === "project" ? (
                      (row[by] ?? "(none)")
                    ) : (
                      <Link to={withParams("/jobs", { [by]: row[by] })}>{row[by]}</Link>
                    )}
                  </td>
                  <td class="wide fill">
                    <HoursBar row={row} most={most} />
                  </td>
                  <Figures row={row} hasCost={all.cost != null} />
                </tr>
              ))}
              {rows.length > 1 && (
                <tr class="total">
                  <td>Total</td>
                  <td class="wide" />
                  <Figures row={all} hasCost={all.cost != null} />
                </tr>
              )}
            </Table>
          );
        }}
      </Loaded>
      {by === "pool" && (
        <p class="muted">A pool’s cost includes the time in which its machines had no job.</p>
      )}
    </Card>
  );
}

function HoursBar({ row, most }: { row: Row; most: number }) {
  const width = (amount: number | null) => ({ width: `${(100 * (amount ?? 0)) / most}%` });
  return (
    <div class="bar hours">
      <i class="part-0" style={width(row.gpu_hours_busy)} />
      <i class="part-1" style={width(row.gpu_hours_idle)} />
      <i class="unmeasured" style={width(row.gpu_hours_unmeasured)} />
    </div>
  );
}

function Figures({ row, hasCost }: { row: Row; hasCost: boolean }) {
  return (
    <>
      <td class="right">{hours(row.gpu_hours_held)}</td>
      <td class="right">{hours(row.gpu_hours_busy)}</td>
      <td class="right">{hours(row.gpu_hours_idle)}</td>
      <td class="right">{hours(row.gpu_hours_unmeasured)}</td>
      <td class="right wide">{busyPart(row)}</td>
      {hasCost && <td class="right wide">{row.cost == null ? UNKNOWN : dollars(row.cost)}</td>}
    </>
  );
}

function Wasters() {
  return (
    <Card title="Jobs that wasted most">
      <Loaded query={useUsage<JobUsage>("job", WASTERS)}>
        {(rows) =>
          rows.length ? (
            <Table
              heads={[
                "Job",
                "User",
                "~Queue",
                "~>GPUs",
                "~>GPU-hours held",
                ">Hours idle",
                ">Busy when measured",
              ]}
            >
              {rows.map((row) => (
                <tr key={row.job}>
                  <td class="name">
                    <Link to={pathTo("jobs", row.job)}>{row.name}</Link>{" "}
                    <span class="muted">{row.job}</span>
                  </td>
                  <td class="name">{row.user}</td>
                  <td class="wide">{row.queue}</td>
                  <td class="right wide">{row.gpus}</td>
                  <td class="right wide">{hours(row.gpu_hours_held)}</td>
                  <td class="right">{hours(row.gpu_hours_idle)}</td>
                  <td class="right">{busyPart(row)}</td>
                </tr>
              ))}
            </Table>
          ) : (
            <Empty>No job was seen to leave its GPUs idle in this period.</Empty>
          )
        }
      </Loaded>
    </Card>
  );
}
