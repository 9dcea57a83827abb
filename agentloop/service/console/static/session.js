// Who is signed in, and what they have typed but not sent. The browser's sign-in can change under an open tab.

import { get, post, Problem } from "./api.js";
import { parse } from "./text.js";

const CHECK_MS = 5000;
const KEPT = "agentloop.kept";
const LOST = "No answer came. If this was recorded, the case will show it. Trying again is safe.";
let known;

const identity = ({ agent, id, roles }) => JSON.stringify([agent, id, roles.toSorted()]);

export function watchSignIn(me) {
  known = identity(me);
  const isAnothers = (key) => key.startsWith(KEPT) && !key.startsWith(`${KEPT} ${known}`);
  for (const key of Object.keys(sessionStorage).filter(isAnothers)) sessionStorage.removeItem(key);
  const look = () => document.hidden || check().catch(() => {}); // the inbox says when the service is away
  setInterval(look, CHECK_MS);
  addEventListener("focus", look);
}

/** Posts, unless it would be recorded under another name than the page shows. */
export async function act(route, body) {
  await check();
  return post(route, body).catch((problem) => {
    throw problem.code ? problem : new Problem(LOST);
  });
}

/** A value that outlives a look at another case, and a reload of this tab. Setting undefined forgets it. */
export function kept(...names) {
  const key = `${KEPT} ${known} ${JSON.stringify(names)}`;
  return {
    get: () => (key in sessionStorage ? parse(sessionStorage.getItem(key)) : undefined),
    set: (value) =>
      value === undefined ? sessionStorage.removeItem(key) : sessionStorage.setItem(key, JSON.stringify(value)),
  };
}

/** Has a text box keep what is typed in it. */
export function keeping(box, ...names) {
  const text = kept(...names);
  box.value = text.get() ?? box.value;
  box.addEventListener("input", () => text.set(box.value));
  return box;
}

async function check() {
  const me = await get("me").catch((problem) => {
    if (![401, 403].includes(problem.status)) throw problem;
  });
  if (me && identity(me) === known) return;
  location.reload();
  throw new Problem("Your sign-in has changed, so nothing was sent.");
}
