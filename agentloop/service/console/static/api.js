// Requests to the app that served this page. Its routes are one level up, under whatever prefix it has.

import { parse } from "./text.js";

const RETRY_MS = 1500;
const credentials = {};

export class Problem extends Error {
  /** A `status` of 0 means that no answer came. */
  constructor(message, status = 0, code = "") {
    super(message);
    Object.assign(this, { status, code });
  }
}

export function useToken(token) {
  credentials.authorization = `Bearer ${token}`;
}

/** path`cases/${id}` escapes what is put in. */
export function path(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

export async function get(route) {
  return parse(await (await request(route)).text().catch(unreachable));
}

export async function post(route, body = {}) {
  return parse(await (await request(route, { body })).text().catch(unreachable));
}

/** A link's attributes. A link can't send a token, so with one the page fetches the file and saves it. */
export function fileLink(route, name) {
  function onclick(event) {
    event.preventDefault();
    download(route, name);
  }

  return { href: `../${route}`, target: "_blank", onclick: credentials.authorization && onclick };
}

/** Saves a response as a file, once all of it has come. */
export async function download(route, name) {
  const href = URL.createObjectURL(await (await request(route)).blob().catch(unreachable));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** Calls `handlers[name](data)` for each server-sent event. EventSource could send neither a body nor a token. */
export async function stream(route, handlers, { headers, ...options } = {}) {
  const response = await request(route, { ...options, headers: { ...headers, accept: "text/event-stream" } });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read().catch(unreachable)).done; ) {
    const frames = (rest + read.value).split("\n\n");
    rest = frames.pop();
    for (const frame of frames.filter((each) => each.startsWith("event: "))) {
      const [name, data] = [frame.match(/^event: (\w+)/)[1], parse(frame.slice(frame.indexOf("\ndata: ") + 7))];
      if (name === "error") throw new Problem(data.message, 0, data.error);
      handlers[name]?.(data);
    }
  }
}

/** Keeps a stream open until `signal` aborts. A hidden tab lets go: a browser has only six connections to a host. */
export async function follow(route, handlers, signal) {
  while (!signal.aborted) {
    const turn = new AbortController();
    const stop = AbortSignal.any([signal, turn.signal]);
    document.addEventListener("visibilitychange", () => turn.abort(), { signal: stop });
    try {
      if (document.hidden) await new Promise((resolve) => stop.addEventListener("abort", resolve));
      else await stream(route, handlers, { signal: stop });
    } catch (problem) {
      if (stop.aborted) continue;
      handlers.trouble(problem);
      if ([404, 422].includes(problem.status)) return;
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    } finally {
      turn.abort();
    }
  }
}

async function request(route, { body, headers, signal } = {}) {
  const isJson = body && !(body instanceof FormData);
  const response = await fetch(`../${route}`, {
    method: body ? "POST" : "GET",
    body: isJson ? JSON.stringify(body) : body,
    headers: { ...credentials, ...headers, ...(isJson && { "content-type": "application/json" }) },
    signal,
  }).catch(unreachable);
  if (response.ok) return response;
  if (response.status === 401) throw new Problem("You are not signed in, or no longer are.", 401);
  const answer = await response.json().catch(() => ({})); // a proxy's error page is not JSON
  const words = answer.message ?? `The service answered with status ${response.status}.`;
  throw new Problem(words, response.status, answer.error);
}

function unreachable() {
  throw new Problem("The service can't be reached.");
}
