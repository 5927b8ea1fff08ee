import { caller, request, signInTrouble } from "../api/client";
import type { Caller } from "../api/types";
import { withTitles } from "../format";
import icon from "../icon.svg";
import { Prose } from "../parts/basics";
import { Field } from "../parts/dialogs";
import { useTitle } from "../router";
import { useStore } from "../store";

export function SignIn() {
  useTitle("Sign in");
  const trouble = useStore(signInTrouble);
  function submit(event: SubmitEvent) {
    event.preventDefault();
    const token = new FormData(event.target as HTMLFormElement).get("token");
    request<Caller>("POST", "/session", { token }).then(
      (me) => {
        signInTrouble.set("");
        caller.set(me);
      },
      (failure) => signInTrouble.set(withTitles(failure.message, { token: "Token" })),
    );
  }
  return (
    <main class="sign-in">
      <form class="card" onSubmit={submit}>
        <h1 class="brand">
          <img src={icon} alt="" /> Sign in to Stoker
        </h1>
        <p class="muted">
          Run <code>stoker ui</code> for a link that signs you in, or paste a token.
        </p>
        <Field title="Token" name="token" type="password" required />
        {trouble && (
          <p class="notice bad" role="alert">
            <Prose text={trouble} />
          </p>
        )}
        <button type="submit" class="primary">
          Sign in
        </button>
      </form>
    </main>
  );
}
