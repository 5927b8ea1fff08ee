import { useState } from "preact/hooks";
import { withParams } from "../api/client";
import { useQuery } from "../api/live";
import type { ConsoleLine, Pool } from "../api/types";
import { Card, Empty, Loaded } from "../parts/basics";
import { ActionButton } from "../parts/toasts";
import { pathTo } from "../router";

const LINES = 100;

export function PoolConsole({ pool }: { pool: Pool }) {
  const path = pathTo("pools", pool.name);
  const [filter, setFilter] = useState({ level: "debug", text: "" });
  /** For each step back, the id of the line that the page ends before. */
  const [steps, setSteps] = useState<number[]>([]);
  const page = { ...filter, before: steps.at(-1), limit: LINES + 1 };
  const query = useQuery<ConsoleLine[]>(withParams(`${path}/console`, page), "commits");
  const narrow = (changes: Partial<typeof filter>) => {
    setFilter({ ...filter, ...changes });
    setSteps([]);
  };
  const level = pool.level === "debug" ? "info" : "debug";
  const tools = (
    <>
      <input
        type="search"
        aria-label="Search the console"
        placeholder="Search"
        maxLength={200}
        onInput={(event) => narrow({ text: event.currentTarget.value })}
      />
      <select aria-label="Lines" onChange={(event) => narrow({ level: event.currentTarget.value })}>
        <option value="debug">All lines</option>
        <option value="info">No debug lines</option>
        <option value="warning">Warnings only</option>
      </select>
      <ActionButton done={`The console’s level is ${level}.`} send={["PATCH", path, { level }]}>
        {level === "debug" ? "Show debug lines" : "Stop debug lines"}
      </ActionButton>
    </>
  );
  return (
    <Card title="Console" tools={tools}>
      <Loaded query={query}>
        {(lines) => (
          <>
            {lines.length ? <Lines lines={lines.slice(-LINES)} /> : <Empty>No line matches.</Empty>}
            <nav class="pager" aria-label="Console pages">
              {steps.length > 0 && (
                <button type="button" onClick={() => setSteps(steps.slice(0, -1))}>
                  Newer
                </button>
              )}
              {lines.length > LINES && (
                <button type="button" onClick={() => setSteps([...steps, lines[1]?.id ?? 1])}>
                  Older
                </button>
              )}
            </nav>
          </>
        )}
      </Loaded>
    </Card>
  );
}

function Lines({ lines }: { lines: ConsoleLine[] }) {
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it
    <div class="console" role="log" aria-label="Console, newest first" tabIndex={0}>
      {[...lines].reverse().map((line) => (
        <p key={line.id} class={line.level}>
          <time class="muted">{new Date(line.at).toLocaleString()}</time>
          <span>
            {line.level !== "info" && <b>{line.level}: </b>}
            {line.text}
          </span>
        </p>
      ))}
    </div>
  );
}
