import { Store, useStore } from "../store";
import type { Caller } from "./types";

export type Params = Record<string, string | number | boolean | string[] | null | undefined>;

/** Undefined until it is known, and null for no one. */
export const caller = new Store<Caller | null | undefined>(undefined);

/** Why no one is signed in, if there is more to say than that. */
export const signInTrouble = new Store("");

const UNREACHABLE = "The server cannot be reached. Check that it is running.";
const UNANSWERED =
  "No answer came from the server, so this may or may not have been done. Look before you repeat it.";

export class Refusal extends Error {
  constructor(
    message: string,
    public status: number,
  ) {
    super(message);
  }
}

export function withParams(path: string, params: Params): string {
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries(params)) {
    for (const one of [value].flat()) if (one != null && one !== "") search.append(name, `${one}`);
  }
  return search.size ? `${path}?${search}` : path;
}

export async function send(url: string, options: RequestInit = {}): Promise<Response> {
  const response = await fetch(url, options).catch(() => {
    const isChange = options.method && options.method !== "GET";
    throw new Refusal(isChange ? UNANSWERED : UNREACHABLE, 0);
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({}));
  if (response.status === 401) {
    if (caller.value || /^Your sign-in/.test(answer.detail)) signInTrouble.set(answer.detail ?? "");
    caller.set(null);
  }
  throw new Refusal(answer.detail ?? `The server answered ${response.status}.`, response.status);
}

export async function request<T>(method: string, path: string, body?: unknown): Promise<T> {
  const response = await send(path.startsWith("/embed/") ? path : `/api/v1${path}`, {
    method,
    headers: { "Content-Type": "application/json" },
    body: body === undefined ? null : JSON.stringify(body),
    // Giving up on a change would not undo it, so only its answer can say what happened.
    signal: method === "GET" ? AbortSignal.timeout(30_000) : null,
  });
  return response.json();
}

/** What the one who is signed in may do. The server checks it all again. */
export function useRights() {
  const me = useStore(caller);
  const isAdmin = me?.role === "admin";
  const maySubmit = isAdmin || me?.role === "user";
  const maySee = (owner: string) => isAdmin || me?.name === owner;
  return { isAdmin, maySubmit, maySee, mayChange: (owner: string) => maySubmit && maySee(owner) };
}
