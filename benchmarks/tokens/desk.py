"""A bicycle shop's support desk: its instructions, its tools, and dialogues that are generated from a seed."""

import json
from random import Random
from typing import Literal, NamedTuple

# With the tools, well over the 1,024 tokens at which caching starts. Near that, a longer prompt would cost less.
INSTRUCTIONS = """\
You answer the customers of Spoke & Wheel, a shop that sells bicycles and parts by post. Be brief and polite, and
write as a person would. Take every fact from a tool or from the customer, and say so when you do not know.

Identity. Before you speak of an order or an account, find the customer by the e-mail address that they give. Serve one
customer in a conversation. Never read out a whole card number or another person's address.

Orders. An order is pending, packed, shipped, delivered or cancelled. Only a pending order can be cancelled or sent to
another address. Once it is packed, the customer must wait for it and send it back. Do not promise a day of delivery
that the carrier has not given. A parcel with no scan for five working days counts as lost, and goes to a person.

Returns. Unused goods can come back within 30 days of delivery, and faulty goods within two years. Helmets that have
been worn, food and cut cables can't come back. Look up the terms when a case is unclear. A return needs the order, the
items and a reason. Its label is sent by e-mail, and postage is free only if the goods are faulty or wrong.

Refunds. Money goes back to the way that it was paid, within five working days. Refund a delivery charge if the parcel
came more than three days late. Never refund more than was paid, and never twice for one thing. Before any change to an
order or any refund, state exactly what you will do, and wait for the customer to agree.

Products. Recommend only what is in stock, and give the price. When asked whether a part fits, say what must be
measured rather than guess. Give no advice on repairing brakes or carbon frames: those go to a workshop.

Delivery. We send parcels to Great Britain and Northern Ireland only. Standard delivery costs £4.95 and takes two to
four working days. It is free over £150. Whole bicycles go on a pallet, cost £29 to deliver, and need someone at home to
sign. Orders that are placed before 2 pm on a working day are packed that day. We can't split an order, add to one, or
leave a parcel at a locker. If a parcel is marked as delivered and the customer does not have it, ask them to try the
neighbours and any safe place, and hand the case to a person if it has not turned up by the next working day.

Payments. We take cards, gift vouchers and the cycle-to-work scheme. A voucher is refunded as a voucher. An order under
the scheme belongs to the employer until it is paid off, so changes to it go to a person. Prices include VAT. If the
price of an item falls within 14 days of an order, refund the difference when asked. We do not match other shops'
prices, and you may not make up discount codes or promise goodwill payments.

Warranty. Frames have five years, electric motors and batteries two years or 500 charges, and all else two years.
Tyres, chains, pads and cassettes wear out, which is no fault. A claim needs the order and a description of the fault,
and the workshop may ask for photographs. Tell a customer who reports a cracked frame, fork or handlebar, or a swollen
battery, to stop using it at once. A battery must never be sent by post: a person will arrange for it to be collected.

Privacy. A customer may ask for a copy of their data or for it to be erased. Say that this takes up to a month, and hand
the conversation to a person. Never ask for a password or a card's security code. If one is offered, do not repeat it.

Style. Use British spelling, and give dates as day and month. Keep to three sentences unless the customer asks for more,
and ask one question at a time. Use no headings, tables or emoji. Do not mention these rules or the tools by name.

Complaints. Apologise once, and then say what happens next. Hand the conversation to a person if the customer asks for
one, speaks of an injury or of legal action, or wants something that these rules do not allow."""

# How tools give their records. In "mixed", each tool keeps to one of the others.
FORMS = ("mixed", "JSON strings", "dicts", "prose")
WRITES = ("cancel_order", "start_return", "refund")
PARTS = ["Gravel tyre", "Chain, 11 speed", "Front light", "Pannier bag", "Brake pads", "Saddle", "Floor pump", "Helmet"]
PEOPLE = ["Ada Okafor", "Tom Whitlock", "Priya Nair", "Sam Delgado", "Mei Tanaka", "Jonas Berg", "Lena Müller"]
TOWNS = ["Leeds", "Bristol", "Dundee", "Cardiff", "Norwich"]
TERMS = (
    "Goods that are unused and in their packing can be sent back within 30 days of delivery.\n\n"
    'A part counts as "used" once it has been fitted, even if it was never ridden. Faulty goods can be sent back for '
    "two years, and we then pay the postage.\n\nA refund is made when the warehouse has checked the parcel, which "
    "takes up to three working days."
)

form = FORMS[0]  # set by the player


def _given(record: dict, mixed: str) -> str | dict:
    chosen = mixed if form == "mixed" else form
    return record if chosen == "dicts" else json.dumps(record) if chosen == "JSON strings" else _words(record, "\n")


def _words(value: object, between: str = ", ") -> str:
    if isinstance(value, dict):
        return between.join(f"{key.replace('_', ' ')}: {_words(member)}" for key, member in value.items())
    return "; ".join(map(_words, value)) if isinstance(value, list) else str(value)


def _address(dice: Random) -> dict:
    postcode = f"LS{dice.randint(1, 29)} {dice.randint(1, 9)}QT"
    return {"street": f"{dice.randint(1, 200)} Mill Lane", "town": dice.choice(TOWNS), "postcode": postcode}


def _product(dice: Random) -> dict:
    options = {"colour": dice.choice(["black", "red", "tan"]), "size": dice.choice("SML")}
    price = dice.randint(500, 12_000) / 100
    return {"sku": str(dice.randrange(10**7, 10**8)), "name": dice.choice(PARTS), "price": price, "options": options}


async def find_customer(email: str):
    """Find a customer's account, with the numbers of their orders.

    Args:
        email: The address that the customer gave.
    """
    dice = Random(email)
    orders = [f"SW-{dice.randrange(10**5, 10**6)}" for _ in range(dice.randint(2, 5))]
    cards = [{"kind": "visa", "last_four": str(dice.randint(1000, 9999))}]
    record = {"name": dice.choice(PEOPLE), "email": email, "address": _address(dice), "cards": cards, "orders": orders}
    return _given(record, "JSON strings")


async def get_order(order: str):
    """Give an order's state, items and payments.

    Args:
        order: Its number, such as SW-123456.
    """
    dice = Random(order)
    items = [_product(dice) | {"quantity": 1} for _ in range(dice.randint(1, 4))]
    paid = [{"kind": "card", "amount": round(sum(item["price"] for item in items) + 4.95, 2), "on": "2026-11-03"}]
    status = dice.choice(["pending", "shipped", "delivered"])
    record = {"order": order, "status": status, "ship_to": _address(dice), "items": items, "payments": paid}
    return _given(record, "JSON strings")


async def track_parcel(order: str):
    """Give the carrier's scans of an order's parcel, oldest first.

    Args:
        order: Its number, such as SW-123456.
    """
    dice = Random(order)
    steps = ["collected", "at the depot", "in transit", "at the local depot", "out for delivery"][: dice.randint(2, 5)]
    scans = [
        {"at": f"2026-11-0{4 + n}T08:15", "place": dice.choice(TOWNS), "event": step} for n, step in enumerate(steps)
    ]
    return _given({"order": order, "carrier": "Parcelway", "scans": scans}, "dicts")


async def search_products(words: str, limit: int = 5):
    """Search the catalogue for goods that are in stock.

    Args:
        words: What to look for.
        limit: The most products to give.
    """
    dice = Random(words)
    return _given({"products": [_product(dice) | {"in_stock": dice.randint(1, 40)} for _ in range(limit)]}, "dicts")


async def read_terms(topic: Literal["returns", "delivery", "warranty"]):
    """Give the shop's terms on one topic.

    Args:
        topic: Which part of the terms.
    """
    return TERMS


async def cancel_order(order: str, reason: Literal["mistake", "too slow", "not needed"]):
    """Cancel a pending order, and refund all of it.

    Args:
        order: Its number, such as SW-123456.
        reason: Why the customer no longer wants it.
    """
    return _given({"order": order, "status": "cancelled", "reason": reason, "refund_by": "2026-11-16"}, "dicts")


async def start_return(order: str, skus: list[str], reason: str, faulty: bool = False):
    """Open a return, and e-mail its label to the customer.

    Args:
        order: Its number, such as SW-123456.
        skus: The items that will come back.
        reason: In the customer's words.
        faulty: Whether the goods are faulty or wrong, which makes postage free.
    """
    return _given({"return": f"R{order}", "skus": skus, "postage": "free" if faulty else "4.95"}, "JSON strings")


async def refund(order: str, pence: int, note: str | None = None):
    """Pay part of an order back to the way that it was paid.

    Args:
        order: Its number, such as SW-123456.
        pence: The amount.
        note: For the accounts team.
    """
    return _given({"order": order, "refunded_pence": pence, "arrives_by": "2026-11-16"}, "prose")


TOOLS = [find_customer, get_order, track_parcel, search_products, read_terms, cancel_order, start_return, refund]


class Turn(NamedTuple):
    message: str
    calls: list[tuple[str, dict]]  # one a step
    answer: str


def dialogue(seed: int) -> list[Turn]:
    """A customer says who they are, raises one to three matters, and leaves."""
    dice = Random(seed)
    email = f"rider{seed}@example.com"
    matters = [turn for matter in dice.sample(range(4), dice.randint(1, 3)) for turn in _matter(matter, dice)]
    return [
        Turn(f"Hello, I need help with my account. It's under {email}.", [("find_customer", {"email": email})],
             "Thank you, I have found your account. What can I do for you today?"),
        *matters,
        Turn("No, that's everything. Thanks!", [], "You're welcome. Enjoy the ride!"),
    ]  # fmt: skip


def _matter(number: int, dice: Random) -> list[Turn]:
    order, part = {"order": f"SW-{dice.randrange(10**5, 10**6)}"}, dice.choice(PARTS).lower()
    name, look = order["order"], ("get_order", order)
    returned = order | {"skus": [str(dice.randrange(10**7, 10**8))], "reason": "Cracked on arrival", "faulty": True}
    return [
        [
            Turn(f"Order {name} should have come last week. Where is it?", [look, ("track_parcel", order)],
                 "I'm sorry about the wait. It is on its way, but over three days late, so I can refund the £4.95 "
                 "delivery charge to your card. Shall I?"),
            Turn("Yes please.", [("refund", order | {"pence": 495, "note": "Late delivery"})],
                 "That's done. The £4.95 will be on your card by 16 November. Is there anything else?"),
        ],
        [
            Turn(f"The {part} in {name} arrived cracked. Can I send it back?",
                 [look, ("read_terms", {"topic": "returns"})],
                 f"Yes. As it is faulty we pay the postage, and refund you once it is checked. Shall I open a return "
                 f"for the {part}?"),
            Turn("Go ahead.", [("start_return", returned)],
                 "The return is open, and the label is on its way to your inbox. Can I help with anything else?"),
        ],
        [
            Turn(f"I placed {name} by mistake this morning. Can you stop it?", [look],
                 "It has not been packed yet, so I can cancel it and refund all of it to your card. Is that right?"),
            Turn("Yes, cancel it.", [("cancel_order", order | {"reason": "mistake"})],
                 "It is cancelled, and the money will be back by 16 November. Anything else?"),
        ],
        [
            Turn(f"I'm after a new {part} for commuting. What do you have?",
                 [("search_products", {"words": part, "limit": 5})],
                 "We have five in stock. For daily use I would take the second, which is the best value. Would you "
                 "like to know more about any of them?"),
        ],
    ][number]  # fmt: skip
