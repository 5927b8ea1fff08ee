import { Refusal, send, withParams } from "../api/client";
import { size } from "../format";

export const TAIL_BYTES = 4 * 2 ** 20;
const POLL_MS = 500;

/**
 * Gives each byte of an attempt's log once, until its end. It polls, because a browser has six
 * connections to a server for all of its windows, and each window's event stream holds one.
 */
export async function follow(
  job: number,
  attempt: number,
  rank: string,
  onText: (text: string) => void,
  onCaughtUp: () => void,
  signal: AbortSignal,
) {
  const decoder = new TextDecoder();
  let offset = 0;

  /** Returns whether the attempt is over, and all of its log has been read. */
  async function readOn(): Promise<boolean> {
    const params = { attempt, offset, only: true, tail: TAIL_BYTES, ...(rank && { rank }) };
    const response = await send(withParams(`/api/v1/jobs/${job}/log`, params), { signal });
    let isOver = false;
    for await (const event of events(response)) {
      if (event.type === "end") {
        onCaughtUp();
        return isOver;
      }
      if (event.type === "job") isOver = event.job.ended_at || event.job.attempts > attempt;
      if (event.type !== "output") continue;
      if (event.offset > offset) onText(`\n[${size(event.offset - offset)} not shown here]\n`);
      const bytes = Uint8Array.from(atob(event.base64), (char) => char.charCodeAt(0));
      offset = event.offset + bytes.length;
      onText(decoder.decode(bytes, { stream: true }));
    }
    return false;
  }

  while (!signal.aborted) {
    try {
      if (!document.hidden && (await readOn())) return;
    } catch (error) {
      if (error instanceof Refusal && error.status >= 400 && error.status < 500) throw error;
    }
    await new Promise((resume) => setTimeout(resume, POLL_MS));
  }
}

async function* events(response: Response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part = await reader?.read(); part && !part.done; part = await reader?.read()) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) yield JSON.parse(line);
  }
}
