"""A sync view, with no event loop in sight. A Django view would make the same one call.

SESSION_SECRET=... flask --app examples.flask_view:create_site run

The site's own sign-in is expected to put "user" in the session. Nothing sweeps here: run `agentloop sweep` on a timer.
"""

import os

from flask import Flask, abort, request, session
from flask.typing import ResponseReturnValue

from agentloop import (
    Agent,
    Budget,
    ConversationBusy,
    ConversationNotFound,
    Done,
    Failed,
    HandedOff,
    InvalidInput,
    MessageConflict,
    Waiting,
)
from agentloop.core.model import Model


def create_site(model: str | Model = "anthropic:claude-sonnet-5-6", store: str = "sqlite:///shop.db") -> Flask:
    # A run occupies one of the server's threads, so it gets less time than the server allows a request.
    agent = Agent(model, instructions="You answer questions about the shop.", budget=Budget(seconds=25), store=store)
    site = Flask(__name__)
    site.config.update(SECRET_KEY=os.environ["SESSION_SECRET"], MAX_CONTENT_LENGTH=64 * 1024)

    @site.post("/chat/<conversation>")
    def chat(conversation: str) -> ResponseReturnValue:
        user = session.get("user") or abort(401)
        body = request.get_json()  # which insists on application/json, a type that another site's form can't send
        text = body.get("text", "") if isinstance(body, dict) else ""
        try:
            key = request.headers.get("Idempotency-Key")
            outcome = agent.run_sync(text, conversation=conversation, owner=user, message_id=key)
        except ConversationNotFound:
            abort(404)
        except (MessageConflict, ConversationBusy):
            abort(409)
        except InvalidInput:
            abort(422)
        # Only words for the customer go out: the rest of an outcome is for staff.
        match outcome:
            case Done(output=answer):
                return {"answer": answer}
            case Failed():
                return {"answer": "Sorry, that did not work. Please try again."}, 502
            case Waiting():  # for a tool's `Later`: the answer comes after `complete`, and `on_done` can deliver it
                return {"answer": "That is under way. We will let you know."}, 202
            case HandedOff(say=words) if words:
                return {"answer": words}, 202
        return {"answer": "A colleague will take it from here."}, 202

    return site
