"""Gemini's generateContent, on Google's developer API and on Vertex."""

import re
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, ClassVar

from agentloop.core.errors import ConfigError
from agentloop.core.model import ANY_CHOICE, Choice, Prefix, Request, ToolSpec
from agentloop.core.turns import Reply, Result, Stop, Text, Tokens
from agentloop.providers.catalog import Quirks
from agentloop.providers.codec import Json, dumps
from agentloop.providers.net.endpoint import Endpoint, Sdk
from agentloop.providers.net.exchange import Exchange, not_a_reply
from agentloop.providers.net.failures import BrokenReply, VendorError
from agentloop.providers.net.gemini_client import GoogleClient, PooledClient
from agentloop.providers.requests.history import Call, Replay
from agentloop.providers.requests.offers import Offer, OutputMode, with_examples
from agentloop.providers.requests.openings import Opening
from agentloop.providers.schemas import Compiled
from agentloop.providers.settings import merged
from agentloop.providers.wires.base import WireModel, count, tool_call
from agentloop.providers.wires.gemini_contents import (
    file_parts,
    own_name,
    parts_of,
    paused,
    replayed_thoughts,
    reply_parts,
    result_part,
    wire_name,
)
from agentloop.providers.wires.gemini_stream import GeminiAssembler
from agentloop.providers.wires.untrusted import in_gemini

_REFUSALS = (
    *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR", "ESCALATION"),
    *("PUP_LIMITED_DISABLED", "IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"),
)
_STOPS = {
    "STOP": Stop.END,
    "MAX_TOKENS": Stop.LENGTH,
    "CONTINUATION": Stop.LENGTH,  # unless it has a token
    **dict.fromkeys(("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL"), Stop.MALFORMED),
    **dict.fromkeys(_REFUSALS, Stop.REFUSAL),
}
_SERVER_PARTS = {"toolCall", "toolResponse", "executableCode", "codeExecutionResult"}
_CALLERS_TOOLS = {"functionDeclarations", "function_declarations", "computerUse", "computer_use"}
_TRAFFIC = {"ON_DEMAND_PRIORITY": "priority", "ON_DEMAND_FLEX": "flex"}  # Vertex's words for tiers
_MODES = {"auto": "VALIDATED", "required": "ANY", "none": "NONE"}
_CAP_AND_FORMAT = (
    *("maxOutputTokens", "candidateCount", "responseMimeType", "responseJsonSchema", "responseSchema"),
    *("max_output_tokens", "candidate_count", "response_mime_type", "response_json_schema", "response_schema"),
)


class GeminiModel(WireModel):
    """A model behind generateContent. For Vertex, pass `client=google.genai.Client(vertexai=True, ...)`."""

    wire = "gemini"
    sdk = Sdk(
        "google.genai",
        "Client",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "GOOGLE_GEMINI_BASE_URL",
        "https://generativelanguage.googleapis.com",
        build=PooledClient.build,
        wrap=GoogleClient.of,
    )
    history_field = "contents"
    usage_field = "usageMetadata"
    assembler = GeminiAssembler
    shows_untrusted = in_gemini
    wire_quirks: ClassVar[Quirks] = {"call_id": r"[\w.:-]+", "allowed_tools": True, "schemas": "gemini", "pdfs": True}
    output_modes = ("schema", "json", "prompt")
    effort_field = "generationConfig.thinkingConfig.thinkingLevel"
    reserved_fields = (
        *("systemInstruction", "toolConfig.functionCallingConfig", "continuationToken"),
        *("system_instruction", "tool_config", "generation_config", "continuation_token"),  # Google reads both cases
        *(f"generationConfig.{field}" for field in _CAP_AND_FORMAT),
    )

    def finish_setup(self) -> None:
        if not re.fullmatch(r"[\w@.-]+(/[\w@.-]+)*", self.name, re.ASCII) or ".." in self.name:  # it goes into the URL
            raise ConfigError(f"{self.name!r} is not the name of a Gemini model, such as 'gemini-4-hydrogen'.")
        if self.quirks["before_gemini_3"] and b'"thinkingLevel":' in dumps(self.settings.fields):
            raise ConfigError(f"{self.name} takes no effort. Set generationConfig.thinkingConfig in fields= instead.")
        if any(_CALLERS_TOOLS & tool.keys() for tool in self.settings.server_tools):
            raise ConfigError("Google does not run that tool itself. Write it with @tool, and pass it to Agent.")
        self.vendor, self.provider = "google", "gcp.vertex_ai" if self._is_vertex else "gcp.gemini"
        self.results_hold_files = not self.quirks["before_gemini_3"]
        self.media_types -= {"image/gif"}

    def locate(self, api_key: str | None, base_url: str | None, client: Any) -> Endpoint:
        if not (find_spec("google") and find_spec("google.genai")):
            raise ConfigError("Gemini needs the google-genai package. Run: pip install 'agentloop[gemini]'")
        return super().locate(api_key, base_url, client)

    def effort_fields(self, effort: str | None) -> Json:
        return super().effort_fields(effort.upper() if isinstance(effort, str) else effort)

    def path_for(self, streamed: bool) -> str:
        return f"/{self.name}:{'streamGenerateContent' if streamed else 'generateContent'}"

    def prefix_fields(self, offer: Offer) -> Json:
        declared = [{"functionDeclarations": [_declaration(*entry) for entry in offer.tools]}] if offer.tools else []
        return {
            "model": "",  # the URL names it
            "systemInstruction": offer.instructions and {"parts": [{"text": offer.instructions}]},
            "tools": [*declared, *self.settings.server_tools],
        }

    def output_fields(self, offer: Offer) -> Json:
        schema = {"responseJsonSchema": offer.output.schema} if offer.output else {}
        config = {"responseMimeType": "application/json"} | schema
        return {"generationConfig": config} if offer.output or offer.json_mode else {}

    def choice_fields(self, choice: Choice, parallel: bool) -> Json:
        names = {"allowedFunctionNames": [*map(wire_name, choice.names)]} if choice.names else {}
        return {"toolConfig": {"functionCallingConfig": {"mode": _MODES[choice.mode]} | names}}

    def generation_fields(self, request: Request, streamed: bool) -> Json:
        token = paused(request, self.origin).get("continuationToken")
        cap = {"generationConfig": {"maxOutputTokens": request.max_tokens}}
        return cap | {"continuationToken": token} if token else cap

    def request_fields(self, request: Request, opening: Opening) -> Json:
        if not opening.tools:
            return opening.constraint(request)
        choice = self._weaken(opening.choice(request))
        fields = {} if choice.mode == "required" else opening.constraint(request)  # it refuses the two together
        if opening.strict or choice != ANY_CHOICE:  # VALIDATED is its strict mode, for all tools or none
            fields = fields | self.choice_fields(choice, request.parallel)
        if self.settings.server_tools and not self._is_vertex:  # without this it takes only one kind of tool
            fields = merged(fields, {"toolConfig": {"includeServerSideToolInvocations": True}})
        return fields

    def output_mode(self, prefix: Prefix) -> OutputMode:
        has_tools = prefix.tools or self.settings.server_tools
        if has_tools and self.quirks["before_gemini_3"] and not self._mode_is_chosen:
            return "prompt"  # it refuses JSON output beside tools
        return super().output_mode(prefix)

    def text_messages(self, turn: Text, after_results: bool) -> list[Json]:
        role = "user" if turn.role == "user" else "model"
        return [{"role": role, "parts": [*file_parts(turn.files), {"text": turn.text}]}]

    def reply_messages(self, replay: Replay) -> list[Json]:
        parts = reply_parts(replay)
        return [{"role": "model", "parts": parts}] if parts else []

    def result_messages(self, results: list[tuple[Call, Result]]) -> list[Json]:
        return [{"role": "user", "parts": [result_part(*entry) for entry in results]}]

    def decode(self, body: Json, request: Request) -> Reply:
        candidate, earlier = _candidate(body), paused(request, self.origin)
        reason, parts = str(candidate.get("finishReason") or ""), parts_of(earlier) + parts_of(candidate)
        thoughts = count(earlier, "thoughtsTokenCount") + count(body.get(self.usage_field), "thoughtsTokenCount")
        raw = candidate | {"content": {"role": "model", "parts": parts}, "thoughtsTokenCount": thoughts}
        if reason == "CONTINUATION" and candidate.get("continuationToken"):
            # It breaks off anywhere. Its words count once the reply that holds them all has come.
            return self.reply(body, raw, Stop.PAUSE, reason, "", ())
        detail = ": ".join(map(str, filter(None, (reason or "no finish reason", candidate.get("finishMessage")))))
        text = "".join(part.get("text") or "" for part in parts if not part.get("thought"))
        uses = (part["functionCall"] for part in parts if "functionCall" in part)
        calls = (tool_call(own_name(use.get("name")), use.get("args"), use.get("id")) for use in uses)
        reply = self.reply(body, raw, _STOPS.get(reason, Stop.UNKNOWN), detail, text, calls)
        ran = [part for part in parts if not _SERVER_PARTS.isdisjoint(part)]
        if ran or count(body.get(self.usage_field), "toolUsePromptTokenCount"):
            return replace(reply, server_bytes=len(dumps(ran)))
        return reply

    def tokens(self, usage: Json) -> Tokens:
        prompt = count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount")
        output = count(usage, "candidatesTokenCount") + count(usage, "thoughtsTokenCount")
        total = count(usage, "totalTokenCount")
        return Tokens(prompt, max(output, total - prompt), count(usage, "cachedContentTokenCount"))

    def billed_as(self, body: Json, usage: Json) -> tuple[object, object]:
        return body.get("modelVersion"), usage.get("serviceTier") or _TRAFFIC.get(str(usage.get("trafficType")))

    async def ask_count(self, request: Request, opening: Opening) -> int | None:
        if paused(request, self.origin):  # what the token stands for can't be counted
            return None
        fields = merged(opening.constraint(request), self.generation_fields(request, False))
        content = self._assemble(request, opening, fields)
        if not self._is_vertex:  # only in this form does it take instructions and tools
            model = dumps(self.name if "/" in self.name else f"models/{self.name}")
            content = b'{"generateContentRequest":{"model":%b,%b}' % (model, content[1:])
        body = await Exchange(self._endpoint, self.settings).post(f"/{self.name}:countTokens", content)
        # Replayed thinking is billed as input, and Google does not say that it counts it here.
        return int(body["totalTokens"] + replayed_thoughts(request, self.origin))

    def _billed(self, body: Json) -> Tokens | None:
        tokens = super()._billed(body)
        with suppress(AttributeError, LookupError, TypeError):  # it did not search
            queries = len({*body["candidates"][0]["groundingMetadata"]["webSearchQueries"]} - {""})
            return tokens and replace(tokens, searches=min(queries, 1) if self.quirks["before_gemini_3"] else queries)
        return tokens

    @property
    def _is_vertex(self) -> bool:
        return self._endpoint.client is not None and self._endpoint.client.is_vertex


def _declaration(tool: ToolSpec, compiled: Compiled) -> Json:
    return {"name": wire_name(tool.name), "description": with_examples(tool), "parametersJsonSchema": compiled.schema}


def _candidate(body: Json) -> Json:
    feedback = body.get("promptFeedback") or {}
    if reason := feedback.get("blockReason"):
        words = f"The prompt was blocked: {reason}. {feedback.get('blockReasonMessage') or ''}".strip()
        raise VendorError({"type": "content_filter", "message": words})
    if not body.get("candidates"):
        raise not_a_reply(body)
    candidate: Json = body["candidates"][0]
    if candidate.get("finishReason") == "MISSING_THOUGHT_SIGNATURE":
        raise BrokenReply("A call is missing a thought signature.")
    return candidate
