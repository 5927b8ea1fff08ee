import type { ComponentChildren } from "preact";
import { useRef } from "preact/hooks";
import { request } from "../api/client";
import { refresh } from "../api/live";
import { Store, useStore } from "../store";
import { Prose } from "./basics";

const SHOWN_MS = 5000;
const MS_PER_LETTER = 80;
const toast = new Store<{ text: string; failed: boolean } | null>(null);

export function tell(text: string, failed = false) {
  const mine = { text, failed };
  toast.set(mine);
  const shownMs = Math.max(SHOWN_MS, MS_PER_LETTER * text.length);
  if (!failed) setTimeout(() => toast.value === mine && toast.set(null), shownMs);
}

/** Sends a change, says how it went, and has every view look again. */
export async function act<T>(
  done: string | ((result: T) => string),
  ...what: Parameters<typeof request>
): Promise<T | undefined> {
  try {
    const result = await request<T>(...what);
    tell(typeof done === "string" ? done : done(result));
    return result;
  } catch (error) {
    tell((error as Error).message, true);
  } finally {
    refresh();
  }
}

interface ActionProps<T> {
  done: string | ((result: T) => string);
  send: Parameters<typeof request>;
  children: ComponentChildren;
  class?: string;
  "aria-label"?: string;
}

/** It sends one change at a time. */
export function ActionButton<T>({ done, send, ...rest }: ActionProps<T>) {
  const isSending = useRef(false);
  async function onClick() {
    if (isSending.current) return;
    isSending.current = true;
    await act(done, ...send);
    isSending.current = false;
  }
  return <button type="button" onClick={onClick} {...rest} />;
}

export function Toasts() {
  const shown = useStore(toast);
  return (
    <div class="toasts" role="status">
      {shown && (
        <p class={`toast ${shown.failed ? "bad" : ""}`}>
          <span>
            <Prose text={shown.text} />
          </span>
          <button type="button" class="plain" aria-label="Dismiss" onClick={() => toast.set(null)}>
            ✕
          </button>
        </p>
      )}
    </div>
  );
}
