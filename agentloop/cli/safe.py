"""Text from users, models and tools, made unable to drive a terminal.

What could is shown as its escape, not dropped, so that a reader sees that it was there. Each character is judged
alone, so a sequence that is split across streamed deltas is just as harmless.
"""

import unicodedata

_JOINERS = "\u200c\u200d"  # Persian, Indic scripts and emoji need them


def safe_text(text: str) -> str:
    """For prose, which keeps its lines."""
    lines = text.replace("\r\n", "\n").expandtabs(4).split("\n")
    return "\n".join(_escaped(line, keep=_JOINERS) for line in lines)


def safe_line(text: str) -> str:
    """For ids, arguments and anything else that must stay on one line and hide nothing."""
    return _escaped(text, keep="")


def _escaped(text: str, keep: str) -> str:
    if text.isprintable():
        return text
    return "".join(char if char in keep or _is_inert(char) else ascii(char)[1:-1] for char in text)


def _is_inert(char: str) -> bool:
    return unicodedata.category(char) not in ("Cc", "Cf", "Cs", "Zl", "Zp")
