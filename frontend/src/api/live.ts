/** One event stream says when something has changed, and each view then asks for its own data. */

import { useEffect, useState } from "preact/hooks";
import { setServerTime } from "../clock";
import { Store } from "../store";
import { type Refusal, request } from "./client";

interface Beat {
  commits: number;
  turns: number;
  simulated: boolean;
  now: number;
}

const SILENCE_MS = 6000;
const REDIAL_MS = 1000;

export const simulated = new Store(false);
/** When the stream was last heard, while it is broken. */
export const lostSince = new Store<Date | null>(null);
/** Whether the server has said what time it is. */
export const hasClock = new Store(false);
const beats = new Store<Beat | null>(null);
const refreshes = new Store(0);

export function refresh() {
  refreshes.set(refreshes.value + 1);
}

/** Returns the way to stop. A hidden tab lets go, since a browser has few connections to spare. */
export function listen(): () => void {
  let source: EventSource | undefined;
  let timer = 0;
  let heardAt = new Date();
  const hangUp = () => {
    source?.close();
    clearTimeout(timer);
  };
  const broken = () => {
    hangUp();
    lostSince.set(lostSince.value ?? heardAt);
    request("GET", "/me").catch(() => {}); // A stream cannot tell a revoked token from an outage.
    timer = setTimeout(dial, REDIAL_MS);
  };
  const hear = (event: MessageEvent) => {
    clearTimeout(timer);
    timer = setTimeout(broken, SILENCE_MS);
    heardAt = new Date();
    const beat: Beat = JSON.parse(event.data);
    setServerTime(beat.now);
    beats.set(beat);
    simulated.set(beat.simulated);
    if (!hasClock.value) hasClock.set(true);
    if (lostSince.value) {
      lostSince.set(null);
      refresh();
    }
  };
  const dial = () => {
    hangUp();
    if (document.hidden) return;
    source = Object.assign(new EventSource("/api/v1/events"), { onmessage: hear, onerror: broken });
    timer = setTimeout(broken, SILENCE_MS);
  };
  dial();
  document.addEventListener("visibilitychange", dial);
  return () => {
    hangUp();
    document.removeEventListener("visibilitychange", dial);
  };
}

export interface Query<T> {
  data?: T;
  error?: string;
}

/** Asks again when the chosen counter moves, but never more often than `gapS`. */
export function useQuery<T>(
  path: string | null,
  counter: "commits" | "turns" | "time" = "turns",
  gapS = 0.5,
): Query<T> {
  const [found, setFound] = useState<Query<T> & { path?: string }>({});
  useEffect(() => {
    if (path === null) return;
    const count = () => (counter === "time" ? Date.now() : beats.value?.[counter]);
    let seen: number | undefined;
    let latest = 0;
    let restsUntil = 0;
    const ask = async () => {
      const [mine, began] = [++latest, Date.now()];
      [seen, restsUntil] = [count(), Infinity];
      const answer = await request<T>("GET", path).then(
        (data) => ({ data, error: undefined }),
        // What was refused, or is gone, must not stay on show.
        ({ message, status }: Refusal) => ({
          error: message,
          ...(status >= 400 && status < 500 && { data: undefined }),
        }),
      );
      if (mine !== latest) return;
      if (answer.error) seen = Number.NaN;
      // A slow answer earns a longer rest, so that many screens cannot crowd out the scheduler.
      restsUntil = Date.now() + Math.max(answer.error ? 0 : gapS * 1000, 4 * (Date.now() - began));
      setFound((old) => ({ ...(old.path === path && old), ...answer, path }));
    };
    ask();
    const stops = [
      refreshes.watch(ask),
      beats.watch(() => count() !== seen && Date.now() >= restsUntil && ask()),
    ];
    return () => {
      latest++;
      for (const stop of stops) stop();
    };
  }, [path, counter, gapS]);
  return found.path === path ? found : {};
}
