"""A Django project with a Celery app, as the servers and workers under test import it."""

import logging
import os
import time
from pathlib import Path

import django
from asgiref.sync import sync_to_async
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.db import connection, models
from django.http import JsonResponse, StreamingHttpResponse
from django.urls import path

from agentloop import Agent, tool
from tests.hosts.kit import TOGETHER, celery_app

FOLDER = Path(os.environ["SHOP_FOLDER"])

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["127.0.0.1"],
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": "postgres",
            "CONN_MAX_AGE": None,
            "OPTIONS": {"options": f"-csearch_path={FOLDER.name}"},
        }
    },
)
django.setup()
logging.basicConfig()


class Order(models.Model):
    item = models.TextField()

    class Meta:
        app_label, db_table = "shop", "orders"


@tool(effect="write")
def order(item: str) -> str:
    return Order.objects.create(item=item).item


@tool(effect="write", timeout=5)
async def order_async(item: str) -> str:
    return (await Order.objects.acreate(item=item)).item


@tool(effect="write")
def order_together(item: str) -> str:
    """Returns only once several runs are in here at the same time."""
    order(item)
    give_up = time.monotonic() + 20
    while Order.objects.filter(item__startswith="together").count() < TOGETHER:
        assert time.monotonic() < give_up
        time.sleep(0.02)
    return item


agent = Agent("openai:gpt-6.3-astra", tools=[order, order_async, order_together], store=f"sqlite:///{FOLDER}/runs.db")
if os.environ.get("SHOP_WARMS_UP"):
    assert agent.run_sync("Hello").output == "Hello"


def report(outcome):
    """With a query of the host's own, after the run."""
    with connection.temporary_connection():
        return {"said": outcome.output, "stored": Order.objects.filter(item=outcome.output).count()}


def run(request):
    return JsonResponse(report(agent.run_sync(request.GET["say"])))


async def run_async(request):
    return JsonResponse(await sync_to_async(report)(await agent.run(request.GET["say"])))


def stream(request):
    events = agent.stream_sync(request.GET["say"])
    return StreamingHttpResponse(event.text for event in events if event.type == "text_delta")


urlpatterns = [path(view.__name__, view) for view in (run, run_async, stream)]
wsgi, asgi = get_wsgi_application(), get_asgi_application()

app = celery_app(FOLDER)


@app.task(name="run")
def run_task(say):
    return report(agent.run_sync(say))


@app.task(name="stream")
def stream_task(say):
    return "".join(event.text for event in agent.stream_sync(say) if event.type == "text_delta")
