"""How `agentloop check` looks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from agentloop.cli.pages import figures, section
from agentloop.cli.review import Definition, Review, Vendor
from agentloop.cli.views import line, rows


def review_page(review: Review) -> Group:
    return Group(_page(review), *(Group("", "", _page(each)) for each in review.transfers))


def _page(review: Review) -> Group:
    models = ", then ".join(f"{name} ({rules} rules)" if rules else name for name, rules in review.models.items())
    parts: list[RenderableType] = [Text.assemble(line(review.agent, "bold"), line(f" · {models}", "dim"))]
    if review.deferred or any(vendor.definitions for vendor in review.vendors.values()):
        legend = "Figures are tokens a request, estimated high. Plain: there is no strict mode."
        parts += ["", _overview(review), Text(legend, "dim")]
    else:
        parts += ["", "This agent has no tools and no output type, so it sends no schema."]
    strict = {name: vendor for name, vendor in review.vendors.items() if vendor.has_strict_mode}
    deferred = [(line(name), Text(f"{tokens:,} tokens", "dim")) for name, tokens in review.deferred.items()]
    searches = [
        (line(name), Text("its own search" if vendor.has_tool_search else "the local search"))
        for name, vendor in review.vendors.items()
    ]
    advice = [(line(each.subject), line(each.message)) for each in review.advice]
    sections: dict[str, Sequence[tuple[Text, RenderableType]]] = {
        "Not strict, so all of it is checked locally": _remarks(strict, lambda each: each.why_not),
        "Told to the model in words, and enforced locally": _remarks(review.vendors, lambda each: _local(each.local)),
        "Deferred: sent only once found": deferred,
        "Deferred tools are found by": searches if deferred else [],
        "Safeguards": [(line(subject), line(rule)) for subject, rule in review.safeguards],
        "Advice": advice or [(Text("✓", "green"), Text("None."))],
    }
    return Group(*parts, *(section(title, rows(pairs, gap=2)) for title, pairs in sections.items() if pairs))


def _overview(review: Review) -> Table:
    vendors = review.vendors.values()
    table = figures("", *review.vendors)
    for name in max((vendor.definitions for vendor in vendors), key=len):
        table.add_row(line(name), *(_cell(vendor, vendor.definitions.get(name)) for vendor in vendors))
    table.add_row("total", *(f"{vendor.tokens:,}" for vendor in vendors), style="bold")
    return table


def _cell(vendor: Vendor, definition: Definition | None) -> Text:
    if definition is None:
        return Text()
    verdict = ("strict", "green") if definition.strict else ("loose", "yellow")
    return Text.assemble(verdict if vendor.has_strict_mode else ("plain", "dim"), f" {definition.tokens:>3,}")


def _remarks(vendors: dict[str, Vendor], remark: Callable[[Definition], str]) -> list[tuple[Text, RenderableType]]:
    """Vendors of which the same is true share a line."""
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for vendor, facts in vendors.items():
        for name, definition in facts.definitions.items():
            if text := remark(definition):
                found[name][text].append(vendor)
    return [
        (line("" if index else name), Text.assemble((f"{', '.join(who)}: ", "cyan"), line(text), overflow="fold"))
        for name, texts in found.items()
        for index, (text, who) in enumerate(texts.items())
    ]


def _local(constraints: Iterable[str]) -> str:
    keywords = defaultdict(list)
    for path, _, keyword in (constraint.rpartition(": ") for constraint in constraints):
        keywords[path or "the root"].append(keyword)
    return ", ".join(f"{path} ({', '.join(each)})" for path, each in keywords.items())
