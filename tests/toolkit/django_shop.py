"""Prints what an agent gets from tools that return querysets. Django refuses a query on the event loop."""

import json
import sys

import django
from django.conf import settings
from django.db import connection, models
from pydantic import BaseModel

from agentloop import Agent, tool
from agentloop.testing import ScriptedModel, call

settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": sys.argv[1]}})
django.setup()


class Order(models.Model):
    state = models.TextField()

    class Meta:
        app_label = "shop"


class Shown(BaseModel):
    state: str


def declared() -> list[Shown]:
    return Order.objects.defer("state")


with connection.schema_editor() as editor:
    editor.create_model(Order)
Order.objects.create(state="shipped")

functions = {
    "rows": lambda: Order.objects.values("state"),
    "nested": lambda: {"page": [{"orders": Order.objects.values_list("state", flat=True)}]},
    "declared": declared,
    "objects": lambda: Order.objects.all(),
    "manager": lambda: Order.objects,
}
tools = [tool(function, effect="read", name=name) for name, function in functions.items()]
model = ScriptedModel([[call(name) for name in functions], "Done."])
outcome = Agent(model, tools=tools, store="memory://").run_sync("Look")
print(json.dumps({each.name: each.result.get("data", each.status) for each in outcome.calls}))
