/** From described series to uPlot's data and options. Nothing here knows any statistic by name. */

import type uPlot from "uplot";
import type { Series } from "../api/types";
import { figure } from "../format";

export interface Span {
  from: number;
  to: number;
  step: number;
}

const LEAST_GAP_S = 4; // Single samples come a little unevenly.
const AXIS_MARGIN_PX = 14;
const WHOLE = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 2e3, 5e3, 1e4, 2e4, 5e4, 1e5, 5e5];
const BINARY = Array.from({ length: 50 }, (_, power) => 2 ** power);
const TICKS: Record<string, number[]> = {
  bytes: BINARY,
  "bytes/s": BINARY,
  jobs: WHOLE,
  workers: WHOLE,
  machines: WHOLE,
  s: [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400, 604800, 2419200],
};

const DASHES = [[], [7, 4], [2, 3], [10, 3, 2, 3]];

/** Sixteen lines differ in colour or in dashes, and the first four in both. */
export function styleOf(place: number): { colour: string; dashes?: number[] } {
  return { colour: `series-${place % 4}`, dashes: DASHES[(place + Math.floor(place / 4)) % 4] };
}

/** Time with no reading gets an empty point, so that it stays a gap. */
export function align(series: Series[], { from, to, step }: Span): uPlot.AlignedData {
  const values = series.map(
    ({ points }) => new Map(points.map(([at, mean]) => [Date.parse(at) / 1000, mean])),
  );
  const known = [...new Set(values.flatMap((one) => [...one.keys()]))].sort((a, b) => a - b);
  const times = known.flatMap((time, n) => {
    const isGap = (known[n + 1] ?? time) - time > Math.max(1.5 * step, LEAST_GAP_S);
    return isGap ? [time, time + step] : time;
  });
  if (from < (times[0] ?? 0)) times.unshift(from);
  if (to > (times.at(-1) ?? 0)) times.push(to);
  return [times, ...values.map((one) => times.map((time) => one.get(time) ?? null))];
}

/** The line across a chart that marks what a job booked, or what a device has. */
export function ceilingOf(series: Series[]): Series | undefined {
  return series.find((one) => one.maximum && !["%", ""].includes(one.unit));
}

export function axisStyle(element: HTMLElement) {
  const style = getComputedStyle(element);
  const colour = (name: string) => style.getPropertyValue(`--${name}`);
  const grid = { stroke: colour("line"), width: 1 };
  const axis = {
    stroke: colour("muted"),
    font: `12px ${style.fontFamily}`,
    ticks: { show: false },
  };
  return { axis, grid, colour };
}

export function options(series: Series[], element: HTMLElement): uPlot.Options {
  const { axis, grid, colour } = axisStyle(element);
  const units = [...new Set(series.map((one) => one.unit))];
  const scale = (unit: string): uPlot.Scale => {
    const most = Math.max(...series.map((one) => (one.unit === unit && one.maximum) || 0));
    return { range: (_, low, high) => [Math.min(0, low), Math.max(most * 1.02, high * 1.1, 1)] };
  };
  return {
    width: element.clientWidth,
    height: element.clientHeight,
    padding: [10, units.length > 1 ? 0 : 28, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false } },
    scales: Object.fromEntries(units.map((unit) => [`y${unit}`, scale(unit)])),
    series: [
      {},
      ...series.map((one, n) => ({
        scale: `y${one.unit}`,
        stroke: colour(styleOf(n).colour),
        fill: n === 0 && series.length < 3 ? `${colour("series-0")}1f` : undefined,
        dash: styleOf(n).dashes,
        width: 2,
        points: { show: false, size: 6, fill: colour(styleOf(n).colour), filter: lonePoints },
      })),
    ],
    axes: [
      { ...axis, grid: { show: false }, space: 80, size: 28, values: timeLabels },
      ...units.slice(0, 2).map((unit, n) => ({
        ...axis,
        scale: `y${unit}`,
        side: n ? 1 : 3,
        size: widthOfLabels,
        grid: { ...grid, show: !n },
        ...(TICKS[unit] && { incrs: TICKS[unit] }),
        values: (_: uPlot, ticks: number[]) => ticks.map((tick) => figure(tick, unit)),
      })),
    ],
    hooks: { draw: [(plot) => drawCeiling(plot, ceilingOf(series), colour("muted"))] },
  };
}

export function widthOfLabels(plot: uPlot, labels: string[] | null, axis: number): number {
  plot.ctx.font = plot.axes[axis]?.font?.[0] ?? "";
  const widths = (labels ?? []).map((text) => plot.ctx.measureText(text).width);
  return Math.ceil(Math.max(24, ...widths.map((w) => w / devicePixelRatio))) + AXIS_MARGIN_PX;
}

function timeLabels(_: uPlot, ticks: number[], _axis: number, _space: number, step: number) {
  const parts: Intl.DateTimeFormatOptions =
    step >= 86400
      ? { month: "short", day: "numeric" }
      : {
          hour: "2-digit",
          minute: "2-digit",
          hourCycle: "h23",
          ...(step < 60 && { second: "2-digit" }),
        };
  return ticks.map((tick) => new Date(tick * 1000).toLocaleString(undefined, parts));
}

/** A reading with a gap on both sides has no line to show it. */
export function lonePoints(plot: uPlot, index: number): number[] {
  const values = [...(plot.data[index] ?? [])];
  return values.flatMap((value, n) =>
    value != null && values[n - 1] == null && values[n + 1] == null ? n : [],
  );
}

function drawCeiling(plot: uPlot, series: Series | undefined, colour: string) {
  if (!series?.maximum) return;
  const { ctx, bbox } = plot;
  const y = plot.valToPos(series.maximum, `y${series.unit}`, true);
  ctx.save();
  Object.assign(ctx, { strokeStyle: colour, lineWidth: devicePixelRatio });
  ctx.setLineDash([3, 5]);
  ctx.beginPath();
  ctx.moveTo(bbox.left, y);
  ctx.lineTo(bbox.left + bbox.width, y);
  ctx.stroke();
  ctx.restore();
}
