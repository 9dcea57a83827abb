// The token of `agentloop serve` comes in the link's fragment, which a browser never sends. It is kept in this
// origin's storage, not in a cookie, which every other port of the host would be sent too.

const KEY = "agentloop.token";
const linked = () => location.hash.match(/^#token=([\w-]+)$/)?.[1];

export function takeToken() {
  if (linked()) {
    localStorage.setItem(KEY, linked());
    history.replaceState(null, "", location.pathname);
  }
  addEventListener("hashchange", () => linked() && location.reload());
  return localStorage.getItem(KEY);
}
