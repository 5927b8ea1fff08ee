import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";
import type { Series } from "../api/types";
import { duration, figure, label, moment } from "../format";
import { useStore } from "../store";
import { theme } from "../theme";
import { align, ceilingOf, options, type Span, styleOf } from "./plotting";

interface PlotProps {
  title: string;
  series: Series[];
  span: Span;
  areMeans: boolean;
}

/** The legend has the point under the pointer or the arrow keys, and otherwise the present. */
export function Plot({ title, series, span, areMeans }: PlotProps) {
  const data = useMemo(() => align(series, span), [series, span]);
  const look = JSON.stringify(series.map(({ points: _, present: __, ...rest }) => rest));
  const { box, plot, cursor } = usePlot((element) => options(series, element), data, look);

  const [times, ...columns] = data;
  const latest = Math.max(
    0,
    ...columns.map((values) => [...values].findLastIndex((v) => v != null)),
  );
  const at = Math.min(cursor ?? latest, times.length - 1);
  const isPresent = cursor === null && series.some((one) => one.present != null);
  const time = new Date((times[at] ?? 0) * 1000);
  const then = areMeans
    ? `mean of ${duration(span.step)} from ${moment(time.toISOString())}`
    : `at ${time.toLocaleTimeString()}`;
  const when = isPresent ? "now" : then;
  const values = series.map((one, n) =>
    figure(isPresent ? one.present : columns[n]?.[at], one.unit),
  );
  const ceiling = ceilingOf(series);
  const onKeyDown = (event: KeyboardEvent) => {
    const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: latest }[event.key];
    const time = times[next ?? -1];
    if (time === undefined) return;
    event.preventDefault();
    plot.current?.setCursor({ left: plot.current.valToPos(time, "x"), top: 10 }, true);
  };
  return (
    <div class="chart">
      <div
        class="plot"
        ref={box}
        role="slider"
        tabIndex={0}
        aria-label={title}
        aria-valuemax={times.length - 1}
        aria-valuenow={at}
        aria-valuetext={`${when}: ${values.join(", ")}`}
        onKeyDown={onKeyDown}
        onBlur={() => plot.current?.setCursor({ left: -10, top: -10 }, true)}
      />
      <ul class="legend">
        {series.map((one, n) => (
          <li key={one.name}>
            <Swatch {...styleOf(n)} />
            {label(one.name)} <b>{values[n]}</b>
          </li>
        ))}
        {ceiling && (
          <li>
            <Swatch colour="muted" dashes={[2, 4]} />
            Limit <b>{figure(ceiling.maximum, ceiling.unit)}</b>
          </li>
        )}
        <li class="when">{when}</li>
      </ul>
    </div>
  );
}

/** A new plot is made only when its `look` or the theme changes, and not for new data. */
export function usePlot(
  optionsFor: (element: HTMLElement) => uPlot.Options,
  data: uPlot.AlignedData,
  look: string,
) {
  const box = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>();
  const [cursor, setCursor] = useState<number | null>(null);
  useLayoutEffect(() => {
    const element = box.current as HTMLDivElement;
    const made = new uPlot(optionsFor(element), data, element);
    made.hooks.setCursor = [() => setCursor(made.cursor.idx ?? null)];
    const sizes = new ResizeObserver(() =>
      made.setSize({ width: element.clientWidth, height: element.clientHeight }),
    );
    sizes.observe(element);
    plot.current = made;
    return () => {
      sizes.disconnect();
      made.destroy();
    };
  }, [useStore(theme), look]);
  useLayoutEffect(() => plot.current?.setData(data), [data]);
  return { box, plot, cursor };
}

export function Swatch({ colour, dashes }: { colour: string; dashes?: number[] }) {
  return (
    <svg width="20" height="8" aria-hidden="true">
      <path
        d="M0 4H20"
        stroke={`var(--${colour})`}
        stroke-width="2.5"
        stroke-dasharray={dashes?.join(" ")}
      />
    </svg>
  );
}
