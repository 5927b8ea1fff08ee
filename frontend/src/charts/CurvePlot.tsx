/** One metric of several runs, by step. */

import { useMemo } from "preact/hooks";
import uPlot from "uplot";
import type { Curve } from "../api/types";
import { metric, number } from "../format";
import { Empty } from "../parts/basics";
import { Swatch, usePlot } from "./Plot";
import { axisStyle, lonePoints, styleOf, widthOfLabels } from "./plotting";

const MOST_NAMED = 16; // So many have a style of their own. The rest are faint.

export function CurvePlot({ title, curves }: { title: string; curves: Curve[] }) {
  const drawn = useMemo(() => curves.filter(({ points }) => points.length), [curves]);
  if (!drawn.length) return <Empty>It has no points yet. New ones appear by themselves.</Empty>;
  return <Drawn title={title} curves={drawn} />;
}

function Drawn({ title, curves }: { title: string; curves: Curve[] }) {
  const data = useMemo(() => uPlot.join(curves.map(columnsOf)), [curves]);
  const { box, cursor } = usePlot((element) => options(curves, element), data, `${curves.length}`);
  const step = cursor === null ? undefined : data[0][cursor];
  const shownOf = ({ points }: Curve) =>
    (step === undefined ? points.at(-1) : points.findLast(([at]) => at <= step))?.[1];
  return (
    <div class="chart">
      <div class="plot" ref={box} role="img" aria-label={`${title}, by step`} />
      <ul class="legend">
        {curves.slice(0, MOST_NAMED).map((curve, n) => (
          <li key={curve.id}>
            <Swatch {...styleOf(n)} />
            {curves.length > 1 && curve.label} <b>{metric(shownOf(curve))}</b>
          </li>
        ))}
        {curves.length > MOST_NAMED && <li>and {curves.length - MOST_NAMED} more, in grey</li>}
        <li class="when">{step === undefined ? "last" : `at step ${number(step)}`}</li>
      </ul>
    </div>
  );
}

/** Steps that were run again after a checkpoint show their later values. */
function columnsOf({ points }: Curve): uPlot.AlignedData {
  const sorted = [...new Map(points)].sort(([a], [b]) => a - b);
  return [sorted.map(([step]) => step), sorted.map(([, value]) => value)];
}

function options(curves: Curve[], element: HTMLElement): uPlot.Options {
  const { axis, grid, colour } = axisStyle(element);
  const labels = (_: uPlot, ticks: number[]) => ticks.map((tick) => metric(tick));
  return {
    width: element.clientWidth,
    height: element.clientHeight,
    padding: [10, 28, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, points: { show: false } },
    scales: { x: { time: false } },
    series: [
      {},
      ...curves.map(({ points }, n) => {
        const stroke = colour(n < MOST_NAMED ? styleOf(n).colour : "muted");
        const dots = { show: false, size: 6, fill: stroke, filter: points[1] ? null : lonePoints };
        const look = n < MOST_NAMED ? { width: 2, dash: styleOf(n).dashes } : { alpha: 0.3 };
        return { stroke, points: dots, ...look } as uPlot.Series;
      }),
    ],
    axes: [
      { ...axis, grid: { show: false }, space: 80, size: 28 },
      { ...axis, grid, size: widthOfLabels, values: labels },
    ],
  };
}
