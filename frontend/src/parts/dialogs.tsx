import type { ComponentChildren, InputHTMLAttributes } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { refresh } from "../api/live";
import { withTitles } from "../format";
import { Store, useStore } from "../store";
import { Prose } from "./basics";
import { tell } from "./toasts";

const opened = new Store<ComponentChildren>(null);

export function openDialog(dialog: ComponentChildren) {
  opened.set(dialog);
}

export function Dialogs() {
  return <>{useStore(opened)}</>;
}

export type Values = (name: string) => string;

interface DialogProps {
  title: string;
  children: ComponentChildren;
  verb?: string;
  /** What it throws is shown in the dialog, which keeps what was typed. "stay open" does too. */
  onSubmit?: (values: Values) => Promise<unknown>;
  onInput?: () => void;
  /** Of its fields, by the names that the server's messages have for them. */
  titles?: Record<string, string>;
}

// One gesture must not take two steps, such as checking a pool's cost and then accepting it.
function ignoreHeldEnter(event: KeyboardEvent) {
  const isTyping = event.target instanceof HTMLTextAreaElement;
  if (event.key === "Enter" && event.repeat && !isTyping) event.preventDefault();
}

export function Dialog({ title, children, verb, onSubmit, onInput, titles = {} }: DialogProps) {
  const dialog = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  const [error, setError] = useState("");
  const [isSending, setSending] = useState(false);
  const [isEdited, setEdited] = useState(false);
  const [hasEscaped, setEscaped] = useState(false);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const close = () => dialog.current?.close();

  async function submit(event: SubmitEvent) {
    event.preventDefault();
    const form = new FormData(event.target as HTMLFormElement);
    setSending(true);
    setError("");
    try {
      const result = await onSubmit?.((name) => `${form.get(name) ?? ""}`);
      if (result !== "stay open") close();
    } catch (failure) {
      if (dialog.current?.open) setError(withTitles((failure as Error).message, titles));
      else tell((failure as Error).message, true);
    }
    setSending(false);
    refresh();
  }

  function onKeyDown(event: KeyboardEvent) {
    ignoreHeldEnter(event);
    if (event.key !== "Escape" || !isEdited) return;
    event.preventDefault();
    setEscaped(true);
  }

  function noteInput() {
    setEdited(true);
    setEscaped(false);
    onInput?.();
  }

  return (
    <dialog
      ref={dialog}
      aria-labelledby={titleId}
      onKeyDown={onKeyDown}
      onClose={() => opened.set(null)}
    >
      <form onSubmit={submit} onInput={noteInput}>
        <h2 id={titleId}>{title}</h2>
        {children}
        {error && (
          <p class="notice bad" role="alert" ref={reveal}>
            <Prose text={error} />
          </p>
        )}
        <footer>
          <span class="muted" role="status">
            {isSending && "Waiting for the answer…"}
            {!isSending && hasEscaped && "Close discards what you have typed."}
          </span>
          <button type="button" onClick={close}>
            Close
          </button>
          {verb && (
            <button type="submit" class="primary" disabled={isSending}>
              {verb}
            </button>
          )}
        </footer>
      </form>
    </dialog>
  );
}

/** As a ref, it scrolls to an element when that appears. */
export function reveal(element: HTMLElement | null) {
  element?.scrollIntoView({ block: "nearest" });
}

export function Field({ title, ...input }: { title: string } & InputHTMLAttributes) {
  return (
    <label class="field">
      <span>{title}</span>
      <input autocomplete="off" spellcheck={false} {...input} />
    </label>
  );
}
