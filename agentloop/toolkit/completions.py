"""A result that comes later, checked against the type that its tool promised."""

import json
import sys
from collections.abc import Sequence
from itertools import product
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_json

from agentloop.core.errors import InvalidInput
from agentloop.core.text import digest
from agentloop.toolkit.dumps import Dump, dump
from agentloop.toolkit.redaction import Redactor
from agentloop.toolkit.results import as_data
from agentloop.toolkit.shapes import Invalid
from agentloop.toolkit.signatures import ANYTHING

WRONG = "This result is not of the type that its tool declares, so it was not stored."


def read_completion(
    result: Any, promised: TypeAdapter[Any], hide: Sequence[Redactor] = ()
) -> tuple[Dump, tuple[str, ...]]:
    """It may be a value of that type, or the JSON data of one. Gives its dump, and the digests by which it is known."""
    try:
        try:
            value = promised.validate_python(result, strict=True)
        except ValidationError:
            value = promised.validate_json(to_json(result), strict=True, by_name=True)
    except ValidationError as error:
        raise InvalidInput(f"{WRONG} {Invalid.of_pydantic(error)}") from None
    except PydanticSerializationError:
        raise InvalidInput(f"{WRONG} It is a {type(result).__name__}.") from None
    if (dumped := dump(value, promised)).fault:
        raise InvalidInput(f"This result was not stored. {dumped.fault}")
    # As it was given, too: a value that the type makes up, such as the time, must not make a redelivery look different.
    forms = [dumped, dump(result, ANYTHING)] if isinstance(result, dict | list) else [dumped]
    for each, redactor in product(forms, filter(None, hide)):  # first, since a card can be worked out from its digest
        each.text = "" if each.fault else as_data(each, ANYTHING, redactor, sys.maxsize)[0]
    return dumped, tuple(dict.fromkeys(_digest(each) for each in forms if not each.fault))


def _digest(dumped: Dump) -> str:
    return digest(json.dumps(json.loads(dumped.text), sort_keys=True), [file.attachment.id for file in dumped.files])
