import { useChat } from "@ai-sdk/react";
import {
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses as hasDecided,
  lastAssistantMessageIsCompleteWithToolCalls as hasAnswered,
} from "ai";
import { useEffect, useState } from "react";
import { createRoot } from "react-dom/client";

const id = (sessionStorage.chat ??= crypto.randomUUID());
const transport = new DefaultChatTransport({ api: "/desk/ai-sdk" });
const history = async () => (await fetch(`/desk/ai-sdk/${id}`)).json();

function Chat({ messages }) {
  const [progress, setProgress] = useState("");
  const chat = useChat({
    id,
    messages,
    transport,
    resume: true, // after a reload, follow a run that is still at work
    sendAutomaticallyWhen: (now) => hasAnswered(now) || hasDecided(now),
    onData: ({ type, data }) => type === "data-progress" && setProgress(data.text),
    onFinish: () => setProgress(""),
  });
  const isIdle = chat.status === "ready" || chat.status === "error";
  const standing = chat.messages.at(-1)?.metadata;

  // Staff and events speak between requests. The service says when, and the history is read again.
  useEffect(() => {
    if (chat.status !== "ready" || !standing) return;
    const events = new EventSource(`/desk/conversations/${id}/events`);
    let latest = 0;
    async function refresh() {
      const request = ++latest;
      const messages = await history();
      if (request === latest) chat.setMessages(messages);
    }
    let timer;
    const soon = () => (clearTimeout(timer), (timer = setTimeout(refresh, 50)));
    for (const name of ["message", "standing"]) events.addEventListener(name, soon);
    return () => (events.close(), clearTimeout(timer), latest++);
  }, [chat.status, !standing]);

  function send(event) {
    event.preventDefault();
    const { text, files } = event.target.elements;
    chat.sendMessage({ text: text.value, files: files.files });
    event.target.reset();
  }

  return (
    <>
      <h1>Support</h1>
      {chat.messages.map(({ id, role, parts }) =>
        parts.map((part, index) => <Part key={`${id} ${index}`} {...{ part, role, chat }} />),
      )}
      <p role="status">{chat.error?.message ?? (isIdle ? standing?.notice : progress || "Working…")}</p>
      <form onSubmit={send}>
        <input name="text" aria-label="Message" required />
        <input name="files" aria-label="Files" type="file" accept="image/*,.pdf" multiple />
        <button disabled={!isIdle}>Send</button>
      </form>
    </>
  );
}

function Part({ part, role, chat }) {
  if (part.type === "text") {
    const speaker = { user: "You", assistant: "Agent", staff: "Staff" }[part.providerMetadata?.agentloop.role ?? role];
    return (
      <p>
        <b>{speaker}:</b> {part.text}
      </p>
    );
  }
  if (part.type === "file")
    return (
      <p>
        <a href={part.url}>{part.filename}</a>
      </p>
    );
  if (part.type === "tool-find_order" && part.output)
    return (
      <p>
        <i>Order found: {part.output.item}</i>
      </p>
    );
  if (part.type === "tool-choose" && part.state === "input-available") {
    const answer = (output) => chat.addToolOutput({ tool: "choose", toolCallId: part.toolCallId, output });
    return <Choice legend={part.input.question} options={part.toolMetadata.schema.enum} onChoose={answer} />;
  }
  if (part.state === "approval-requested") {
    const decide = (word) => chat.addToolApprovalResponse({ id: part.approval.id, approved: word === "Yes" });
    return <Choice legend={part.input.summary} options={["Yes", "No"]} onChoose={decide} />;
  }
  return null;
}

function Choice({ legend, options, onChoose }) {
  return (
    <fieldset>
      <legend>{legend}</legend>
      {options.map((each) => (
        <button key={each} onClick={() => onChoose(each)}>
          {each}
        </button>
      ))}
    </fieldset>
  );
}

createRoot(document.querySelector("main")).render(<Chat messages={await history()} />);
