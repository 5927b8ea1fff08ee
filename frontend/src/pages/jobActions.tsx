/** Changing several jobs at once. Those that a change does not apply to are left as they are. */

import { request } from "../api/client";
import type { Changed, Group } from "../api/types";
import { count } from "../format";
import { Dialog, openDialog } from "../parts/dialogs";
import { tell } from "../parts/toasts";

/** Each is an id, or a range such as "5-900". */
export type Ids = (number | string)[];

export function idsOf({ id, size }: Group): Ids {
  return [`${id}-${id + size - 1}`];
}

export function report(done: string, none: string) {
  return ({ ids }: Changed) => (ids.length ? `${done} ${count(ids.length, "job")}.` : none);
}

export function confirmCancel(what: string, ids: Ids, then?: () => void) {
  async function cancel() {
    const changed = await request<Changed>("POST", "/jobs/cancel", { ids });
    tell(report("Cancelled", "There was nothing left to cancel.")(changed));
    then?.();
  }
  openDialog(
    <Dialog title={`Cancel ${what}?`} verb={`Cancel ${what}`} onSubmit={cancel}>
      <p>
        A job that is running gets its grace to save its work. One that has ended stays as it is.
      </p>
    </Dialog>,
  );
}
