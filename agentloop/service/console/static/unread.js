// A customer may write while staff are deciding. A decision stops for a message that staff may have missed.

import { get, path } from "./api.js";
import { card } from "./card.js";
import { prose } from "./text.js";
import { clock } from "./words.js";

const theirs = (messages) => messages.filter(({ role }) => role === "user");

/** What the customer has written since the run came to rest, and nobody has answered. */
export function unanswered({ messages, since }) {
  const latest = messages.slice(messages.findLastIndex(({ role }) => role !== "user") + 1);
  return latest.filter(({ at }) => new Date(at) > new Date(since));
}

export function messageCard({ text, at }) {
  return card(`The customer wrote again at ${clock(at).textContent}`, "busy", prose(text));
}

/** Returns `heed(send)`, which calls `send(seen)`. A message is seen if it was there at first, or has a reply. */
export function heeding(run, me) {
  let seen = theirs(run.messages).length;
  const messages = async () => (await get(path`cases/${run.conversation}`)).messages;

  return async function heed(send) {
    try {
      return await send(seen);
    } catch (problem) {
      const all = problem.code === "wrong_state" ? await messages() : [];
      const missed = theirs(all).slice(seen);
      if (!missed.length) throw problem;
      seen += missed.length;
      if (all.findLast(({ by }) => by === me.id)?.number > missed.at(-1).number) return heed(send);
      const quoted = missed.map(({ text }) => `“${text}”`).join("\n");
      throw new Error(`The customer has written again, so nothing was done:\n${quoted}\nTo go ahead, press it again.`);
    }
  };
}
