import { render } from "preact";
import { useEffect } from "preact/hooks";
import { caller, type Refusal, request, signInTrouble } from "./api/client";
import type { Caller } from "./api/types";
import { EmbeddedChart } from "./pages/Embeds";
import { SignIn } from "./pages/SignIn";
import { tell } from "./parts/toasts";
import { Shell } from "./Shell";
import { useStore } from "./store";
import "./styles/base.css";
import "./styles/parts.css";
import "./styles/pages.css";

/** A link's code is after the #, so no log holds it. */
async function signIn() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  let trouble = "";
  if (code) {
    history.replaceState(null, "", location.pathname + location.search);
    await request("POST", "/session", { code }).catch((error) => {
      trouble = error.message;
    });
  }
  try {
    const me = await request<Caller>("GET", "/me");
    caller.set(me);
    if (trouble) tell(`${trouble} You are still signed in as ${me.name}.`, true);
  } catch (error) {
    const { status, message } = error as Refusal;
    if (trouble || status !== 401) signInTrouble.set(trouble || message);
    caller.set(null);
  }
}

function App() {
  const me = useStore(caller);
  useEffect(() => {
    signIn();
    addEventListener("hashchange", signIn);
  }, []);
  if (me === undefined) return null;
  return me ? <Shell me={me} /> : <SignIn />;
}

// A double click is one action, even where the first click has put another button under it.
function ignoreSecondClick(event: MouseEvent) {
  if (event.detail < 2 || !(event.target as Element).closest("button")) return;
  event.preventDefault();
  event.stopPropagation();
}
addEventListener("click", ignoreSecondClick, true);

const [, page, token] = location.pathname.split("/");
render(page === "embed" && token ? <EmbeddedChart token={token} /> : <App />, document.body);
