"""A few keyword rules for each sample desk, in place of a model. The loop, the tools and the budgets are real."""

import json
import re
from datetime import date, datetime, timedelta
from typing import Any

from agentloop.testing import ScriptedModel, SeenRequest, Step, call, reply

NAME = "a rule-based stand-in, not a language model"
PLAINLY = "I am a rule-based stand-in, not a language model, so I know only a few requests."
APPLIANCE = r"\b(dishwasher|washer|fridge)\b"
SERIAL = r"\b[a-z]{2}-\d{4}\b"
ORDER = r"\b[a-z]-\d{4}\b"
ITEM = r"\b(kettle|espresso|toaster|cooker|blender)"
EVENING = r"evening|after work|night"
ORDINALS = ("first|yes|ok", "second", "third|last")
EVENT = r"(?s)<runtime_note>An event from .*?\n(.*)</runtime_note>"
LATE_RESULT = r"(?s)A late result for the earlier call .*\): (\{.*\})"
TOPICS = {"order_desk": rf"{ORDER}|{ITEM}|order|refund|stock", "repair_desk": rf"{SERIAL}|{APPLIANCE}|repair|visit"}
DAYS_SEARCHED = 8  # more than the repair desk's budget pays for


class Chat:
    """What the rules go by. It is all read from the request, so they can carry on another process's conversation."""

    def __init__(self, request: SeenRequest) -> None:
        texts = [re.sub(r"(?s)<runtime_note>.*?</runtime_note>", "", text).strip() for text in request.texts]
        self.messages = [text for text in texts if text]
        self.calls = list(zip(request.calls, request.results, strict=True))
        has_news = request.last == "text" and texts[-1]
        self.result: dict[str, Any]
        last, self.result = self.calls[-1] if self.calls and not has_news else (None, {})
        self.tool = last.name if last else None  # whose result is to be answered
        if self.tool and self.tool.startswith("transfer_to_") and not self.trouble:
            self.tool = None  # a new desk starts from the message
        events = [re.fullmatch(EVENT, text) for text in request.texts]
        latest = events[-1] or (events[-2] if events[1:] and not texts[-1] else None)  # its `context=` may follow it
        self.event = latest[1] if latest and request.last == "text" else None
        late = (re.fullmatch(LATE_RESULT, event[1]) for event in events if event)
        self.late_results = [json.loads(each[1]) for each in late if each]
        self.said = request.said
        self.arguments = json.loads(last.arguments) if last else {}

    def find(self, pattern: str) -> str | None:
        match = re.search(pattern, self.messages[-1], re.IGNORECASE)
        return match[0] if match else None

    def latest(self, tool: str) -> Any:
        return next((result.get("data") for made, result in reversed(self.calls) if made.name == tool), None)

    @property
    def trouble(self) -> str | None:
        """A call that went well has a hint too, if its approver edited it."""
        return None if self.result.get("status") == "ok" else self.result.get("error") or self.result.get("hint")


def repair(chat: Chat) -> Step:
    if chat.tool is None:
        return _open_repair(chat)
    if chat.tool == "create_repair_ticket" and chat.result["status"] == "needs_info":
        return reply("That hold has lapsed, so I will look again.", [call("find_slots", day=_day(chat))])
    if chat.trouble:
        return f"Sorry, I can't do that. {chat.trouble}"
    data = chat.result["data"]
    if chat.tool == "create_repair_ticket":
        return f"Booked: ticket {data['number']}. A technician will come on {_spoken(data['starts'])}."
    if chat.tool == "find_slots":
        return _search_on(chat) if chat.find(EVENING) else _offer(data)
    product, _ = _product(chat)
    if product is None:
        return f"Your account has: {', '.join(each['name'] for each in data)}. Which one is faulty?"
    cover = "is under warranty" if product["covered"] else "is out of warranty, so the visit has a fee"
    return reply(f"Your {product['name']} {cover}.", [call("find_slots", day=_day(chat))])


def _open_repair(chat: Chat) -> Step:
    if serial := chat.find(SERIAL):
        return call("lookup_warranty", serial=serial)
    if chat.find(APPLIANCE):
        return call("lookup_warranty")
    if chat.find(EVENING):
        return call("find_slots", day=_day(chat))
    product, fault = _product(chat)
    for slot, ordinal in zip(chat.latest("find_slots") or (), ORDINALS, strict=False):
        if product and chat.find(rf"\b({ordinal}|0?{slot['starts'][-5:].lstrip('0')})\b"):
            return call("create_repair_ticket", hold_id=slot["hold_id"], serial=product["serial"], fault=fault[:500])
    return f'{PLAINLY} Try "My washer leaks", and then "The first one".'


def _product(chat: Chat) -> tuple[Any, str]:
    """The product that was named last, and the message that named it."""
    for message in reversed(chat.messages):
        for product in chat.latest("lookup_warranty") or ():
            if re.search(rf"\b({product['name']}|{product['serial']})\b", message, re.IGNORECASE):
                return product, message
        if re.search(APPLIANCE, message, re.IGNORECASE):
            break
    return None, ""


def _day(chat: Chat) -> date:
    """The next day that the message names, or else tomorrow."""
    week = [date.today() + timedelta(days) for days in range(1, 8)]
    return next((day for day in week if chat.find(f"{day:%A}")), week[0])


def _search_on(chat: Chat) -> Step:
    day = date.fromisoformat(chat.arguments["day"]) + timedelta(1)
    if (day - _day(chat)).days < DAYS_SEARCHED:
        return call("find_slots", day=day)
    return f"I looked at {DAYS_SEARCHED} days and found no evening visit. Would the daytime do?"


def _offer(slots: list[dict[str, str]]) -> str:
    if not slots:
        return "That day is full. Name the appliance again, with another day of the week."
    later = "".join(f", or {slot['starts'][-5:]}" for slot in slots[1:])
    return f"We can come on {_spoken(slots[0]['starts'])}{later}. Which suits you?"


def _spoken(starts: str) -> str:
    when = datetime.fromisoformat(starts)
    return f"{when:%A} {when.day} {when:%B} at {when:%H:%M}"


def orders(chat: Chat) -> Step:
    item = (chat.find(ITEM) or "").lower()
    if chat.tool is None:
        if news := _refund_news(chat):
            return news
        if chat.find("stock"):
            return call("check_stock", item=item)
        if number := chat.find(ORDER):
            return call("order_status", order_id=number)
        if item or chat.find("order|refund"):
            return call("order_status")
        return f'{PLAINLY} Try "Where are my orders?" or "Refund the espresso machine".'
    if chat.tool == "refund_order":
        return _refunded(chat.result)
    if chat.trouble:
        return f"Sorry, I can't do that. {chat.trouble}"
    data = chat.result.get("data", {})
    if chat.tool == "check_stock":
        return "\n".join(f"{name}: {units} in stock" for name, units in data.items())
    question = "Which item do you mean?"
    if chat.tool == "ask_which_item":
        named = re.search(f"{ITEM}|{ORDER}", data, re.IGNORECASE)
        item, question = named[0].lower() if named else "", f'I can\'t find "{data[:100]}". {question}'
        data = chat.latest("order_status")
    found = [order for order in data if item in f"{order['id']} {order['item']}".lower()]
    if not chat.find("refund"):
        lines = (f"{each['id']}, {each['item']}: {each['status']}, ${each['paid']} paid" for each in found or data)
        return "\n".join(lines)
    if len(found) != 1:
        return call("ask_which_item", question=question, choices=[order["item"] for order in data])
    amount = chat.find(r"(?<=\$)\d{1,9}(\.\d\d)?") or found[0]["paid"]
    return call("refund_order", order_id=found[0]["id"], amount=amount, reason=chat.messages[-1][:500])


def _refund_news(chat: Chat) -> str | None:
    """For a message that asks for news, or that was written while its refund waited for approval."""
    results = [result for made, result in chat.calls if made.name == "refund_order"]
    if not results:
        return None
    is_asked, status = chat.find(r"\b(news|yet|when|money)\b"), results[-1]["status"]
    if is_asked and sum(result["status"] == "waiting" for result in results) > len(chat.late_results):
        return "The bank has not confirmed your refund yet. I will tell you when it does."
    words = _refunded(chat.late_results[-1] if status == "waiting" and chat.late_results else results[-1])
    is_untold = status in ("ok", "denied") and not any(words in each for each in chat.said)
    return words if is_asked or is_untold else None


def _refunded(result: dict[str, Any]) -> str:
    data = result.get("data", {})
    if "error" in result:
        return f"Sorry, the refund did not go through. {result['error']}"
    if "reference" in data:
        return f"The bank has paid your refund. Its reference is {data['reference']}."
    return f"I have refunded ${data['amount']} for {data['order_id']}." if data else "The refund went through."


def _on_event(chat: Chat, event: str) -> Step | None:
    """An event that had to wait comes behind a result, which has not been answered either."""
    if late := re.fullmatch(LATE_RESULT, event):
        return _refunded(json.loads(late[1]))
    if chat.tool == "ask_which_item" and not chat.trouble:
        return None
    words = f"There is news: {event}"
    if chat.tool == "refund_order" and chat.result["status"] == "ok":
        told = _refunded(chat.result)
        return words if any(told in each for each in chat.said) else f"{told} {words}"
    return words


def respond(request: SeenRequest) -> Step:
    """One model plays every desk, and knows which it is by its tools."""
    chat = Chat(request)
    if chat.event and (step := _on_event(chat, chat.event)):
        return step
    desk = "order_desk" if "order_status" in request.tools else "repair_desk" if "find_slots" in request.tools else None
    wanted = next((name for name, words in TOPICS.items() if chat.find(words)), desk)
    transfer = f"transfer_to_{'front_desk' if desk else wanted}"
    if chat.tool is None and wanted != desk and transfer in request.tools:
        return call(transfer)
    if desk:
        return orders(chat) if desk == "order_desk" else repair(chat)
    return f'{PLAINLY} Try "My washer leaks" or "Refund the espresso machine".'


def stand_in() -> ScriptedModel:
    return ScriptedModel(respond, name=NAME)
