// The real front-end clients, driven by one JSON command on each line of input. Each is answered with what a page
// would then show.

import { createInterface } from "node:readline";

const [kind, user, id] = process.argv.slice(2);
const headers = { "x-user": user };
const news = { progress: [], warnings: [], requests: 0, error: null };
console.warn = console.error = (...words) => news.warnings.push(words.join(" "));

async function aiSdk() {
  const ai = await import(kind);
  let chat, api;
  const isOpen = ({ state, providerExecuted }) =>
    state === "approval-requested" || (state === "input-available" && !providerExecuted);
  const asked = () => chat.messages.flatMap((each) => each.parts).filter(isOpen);
  const line = (role, part) => {
    if (part.type === "text") return [part.providerMetadata?.agentloop.role ?? role, part.text];
    if (part.type === "file") return ["file", part.filename];
    if (part.type === "data-output") return [role, JSON.stringify(part.data)];
    const endings = { "output-available": part.output, "output-error": "failed", "output-denied": "denied" };
    return part.toolCallId && [part.type.slice("tool-".length), part.state in endings ? endings[part.state] : "open"];
  };
  // The client sends an answer by itself, and gives nothing to wait for.
  async function settle() {
    do await new Promise((resolve) => setTimeout(resolve, 20));
    while (["submitted", "streaming"].includes(chat.status));
  }
  return {
    async load({ url }) {
      api = `${url}/ai-sdk`;
      const state = {
        status: "ready",
        messages: await (await fetch(`${api}/${id}`, { headers })).json(),
        pushMessage: (message) => state.messages.push(structuredClone(message)),
        replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
        snapshot: structuredClone,
      };
      const counted = (...request) => (news.requests++, fetch(...request));
      // One version sends its whole history, and the other only as much as the manual asks for.
      const trimmed = ({ id, messages, messageId }) => ({ body: { id, messageId, messages: messages.slice(-3) } });
      const prepareSendMessagesRequest = kind === "ai-6" ? trimmed : undefined;
      chat = new (class extends ai.AbstractChat {})({
        id,
        state,
        transport: new ai.DefaultChatTransport({ api, headers, fetch: counted, prepareSendMessagesRequest }),
        onData: ({ type, data }) => type === "data-progress" && news.progress.push(data.text),
        onError: (error) => (news.error = error.message),
        sendAutomaticallyWhen: (now) =>
          ai.lastAssistantMessageIsCompleteWithToolCalls(now) ||
          ai.lastAssistantMessageIsCompleteWithApprovalResponses(now),
      });
      await chat.resumeStream();
    },
    refresh: () => chat.resumeStream(),
    wait() {},
    send: ({ text, files = [] }) =>
      chat.sendMessage({
        text,
        files: files.map(([filename, data]) => ({
          type: "file",
          filename,
          mediaType: "image/png",
          url: `data:image/png;base64,${data}`,
        })),
      }),
    again: () => chat.regenerate(),
    stop: () => chat.stop(),
    edit: ({ text }) =>
      chat.sendMessage({ text, messageId: chat.messages.findLast((each) => each.role === "user").id }),
    async answer({ values }) {
      for (const [index, { toolCallId, approval }] of asked().entries()) {
        if (approval) await chat.addToolApprovalResponse({ id: approval.id, ...values[index] });
        else await chat.addToolOutput({ toolCallId, output: values[index] });
      }
      await settle();
    },
    show: () => ({
      lines: chat.messages.flatMap(({ role, parts }) => parts.map((part) => line(role, part)).filter(Boolean)),
      asked: asked().map(({ input, toolMetadata }) => [input.summary ?? input.question, toolMetadata?.schema ?? null]),
      standing: chat.lastMessage?.metadata,
    }),
  };
}

async function agUi() {
  const { HttpAgent, buildResumeArray } = await import("@ag-ui/client");
  let agent, tools, pending;
  const subscriber = {
    onActivitySnapshotEvent: ({ event }) => void news.progress.push(event.content.text),
    onRunErrorEvent: ({ event }) => void (news.error = event.message),
    onRunFinishedEvent: ({ event }) => void (pending = event.outcome?.pendingToolCallIds),
  };
  const resume = (response) =>
    buildResumeArray(
      agent.pendingInterrupts,
      Object.fromEntries(agent.pendingInterrupts.map((each, index) => [each.id, response(index)])),
    );
  async function run(options) {
    news.requests++;
    await agent.runAgent({ tools, ...options }, subscriber).catch((error) => (news.error = error.message));
  }
  const endings = { "This did not succeed.": "failed", "This was declined.": "denied" };
  const result = ({ id }) => {
    const content = agent.messages.find((each) => each.toolCallId === id)?.content ?? "open";
    return endings[content] ?? (/^[[{\d]/.test(content) ? JSON.parse(content) : content);
  };
  function lines({ role, name, content, toolCalls }) {
    if (role === "tool") return [];
    if (toolCalls) return toolCalls.map((call) => [call.function.name, result(call)]);
    if (!Array.isArray(content)) return [[name ?? role, content]];
    return content.map((part) => (part.type === "text" ? [role, part.text] : ["file", part.metadata.filename])).sort();
  }
  const lastSaid = () => agent.messages.findLastIndex((each) => each.role === "user");
  return {
    async load({ url, browserTools = [] }) {
      tools = browserTools.map((name) => ({ name, description: "Runs in the browser.", parameters: {} }));
      agent = new HttpAgent({ url: `${url}/ag-ui`, threadId: id, headers });
      await run();
    },
    refresh: () => run(),
    stop: () => agent.abortRun(),
    wait() {},
    async send({ text, files = [] }) {
      const parts = files.map(([filename, value]) => ({
        type: "image",
        source: { type: "data", value, mimeType: "image/png" },
        metadata: { filename },
      }));
      agent.addMessage({
        id: crypto.randomUUID(),
        role: "user",
        content: files.length ? [{ type: "text", text }, ...parts] : text,
      });
      await run({ resume: resume(() => ({ status: "cancelled" })) });
    },
    async again() {
      agent.setMessages(agent.messages.slice(0, lastSaid() + 1));
      await run();
    },
    async edit({ text }) {
      agent.setMessages([...agent.messages.slice(0, lastSaid()), { ...agent.messages[lastSaid()], content: text }]);
      await run();
    },
    async answer({ values }) {
      for (const [index, toolCallId] of (pending ?? []).entries()) {
        agent.addMessage({ id: crypto.randomUUID(), role: "tool", toolCallId, content: JSON.stringify(values[index]) });
      }
      await run({ resume: resume((index) => ({ status: "resolved", payload: values[index] })) });
    },
    show: () => ({
      lines: agent.messages.flatMap(lines),
      asked: agent.pendingInterrupts.map((each) => [
        each.message,
        each.reason === "input_required" ? each.responseSchema : null,
      ]),
      standing: agent.state,
    }),
  };
}

const client = await (kind === "ag-ui" ? agUi() : aiSdk());
let running;
for await (const line of createInterface({ input: process.stdin })) {
  const { command, until, ...options } = JSON.parse(line);
  Object.assign(news, { progress: [], warnings: [], requests: 0, error: null });
  running = Promise.all([running, client[command](options)]);
  // With `until`, a command is left running once the page shows those words.
  if (!until) await running;
  else while (!JSON.stringify(client.show()).includes(until)) await new Promise((resolve) => setTimeout(resolve, 10));
  console.log(JSON.stringify({ ...client.show(), ...news }));
}
