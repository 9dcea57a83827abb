"""A decision on an approval, and a look at what it would do."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agentloop.core import decisions
from agentloop.core import journal as j
from agentloop.core.conversation import Conversation
from agentloop.core.effects import ValidatedCall
from agentloop.core.errors import ApprovalClosed, InvalidInput
from agentloop.core.inputs import Access
from agentloop.core.outcomes import Call, Preview
from agentloop.core.run import ApprovalRecord
from agentloop.engine.calls import objection_to, with_summary
from agentloop.engine.session import Session
from agentloop.engine.verbs.continuing import go_on, join, prepare
from agentloop.toolkit.arguments import read_write
from agentloop.toolkit.context import HandOff, NeedsInfo, ToolError
from agentloop.toolkit.edits import as_json, is_current, read_edit
from agentloop.toolkit.shapes import Invalid


async def decide(
    session: Session, access: Access, decided: j.Decided, arguments: Mapping[str, Any] | None, deps: Any
) -> Any:
    conversation, rules = session.conversation, session.config.rules
    approval = _approval(conversation, decided.approval)
    call, edit = conversation.calls[approval.asked.call], None
    access.check_approver(approval.asked.approver, conversation.owner)
    access.check_role(approval.asked.role if decided.verdict == "approved" else None)
    decided = replace(decided, reason=session.config.redacted(decided.reason)) if access.is_owner else decided
    given = None if arguments is None else as_json(arguments)
    if approval.decided:
        differs = approval.decided.arguments if arguments is None else not is_current(call, given)
        _refuse_another_decision(approval, decided, differs, access)
        return await join(session, conversation.runs[call.run], deps, access.by)
    decisions.check_open(approval, rules, session.facts(), decided.verdict)
    await prepare(session, deps)
    is_withdrawn = decided.verdict == "approved" and rules.is_outdated(approval)
    if given is not None and not is_withdrawn and (edit := read_edit(session.config.tools[call.name], call, given)):
        why, error = await _objection(session, edit.write, edit.arguments)
        if error:
            raise InvalidInput(f"These arguments were refused, so nothing was decided. {why}") from error
        decided = replace(decided, arguments=edit.arguments, pinned=edit.write.in_full)
    pin, is_as_given = (edit.pin, edit.is_as_given) if edit else (None, True)
    session.record_each(decisions.decide(conversation, rules, session.facts(), decided, pin, is_as_given))
    await go_on(session)
    if is_withdrawn:  # returned, not raised, so that its withdrawal is committed
        return ApprovalClosed("The tool has changed, so this approval was withdrawn. See `status` for a new one.")
    return session.outcome()


async def preview(session: Session, approval_id: str, arguments: Mapping[str, Any] | None, deps: Any) -> Preview:
    approval = _approval(session.conversation, approval_id)
    if approval.decided:
        raise ApprovalClosed(f"This approval was already {approval.decided.verdict}.")
    decisions.check_open(approval, session.config.rules, session.facts(), "approved")
    await prepare(session, deps)
    call = session.conversation.calls[approval.asked.call]
    tool = session.config.tools[call.name]
    try:
        edit = None if arguments is None else read_edit(tool, call, as_json(arguments))
        write = edit.write if edit else read_write(tool, call, tool.signature.shape.read(call.arguments))[0]
    except (InvalidInput, Invalid) as fault:
        return Preview("", str(fault))
    why, _ = await _objection(session, write, edit.arguments if edit else call.arguments)
    return Preview((await with_summary(session, write)).summary, why)


def _refuse_another_decision(
    approval: ApprovalRecord, decided: j.Decided, other_arguments: object, access: Access
) -> None:
    earlier = approval.decided
    assert earlier
    has_other_words = decided.reason not in ("", earlier.reason) or decided.note not in ("", earlier.note)
    how = " with other arguments" if other_arguments else ", so these words were not stored" if has_other_words else ""
    if how or earlier.verdict != decided.verdict:
        how = how if earlier.verdict == decided.verdict else ""
        who = f" by {earlier.by}" if earlier.by not in (None, decided.by) and not access.is_owner else ""
        raise ApprovalClosed(f"This approval was already {earlier.verdict}{who}{how}.")


def _approval(conversation: Conversation, name: str) -> ApprovalRecord:
    if name not in conversation.approvals:
        raise InvalidInput(f"This conversation has no approval {name!r}. See `status` for the open ones.")
    return conversation.approvals[name]


async def _objection(session: Session, write: ValidatedCall, arguments: str) -> tuple[str, BaseException | None]:
    """In words for an approver, and as it was raised."""
    if not (error := await objection_to(session, write, replace(Call.of(write.call), arguments_json=arguments))):
        return "", None
    is_meant = isinstance(error, ToolError | NeedsInfo | HandOff)
    tool = session.config.tools[write.call.name]
    why = str(error) if is_meant else tool.clean_words(error)  # without a hint, which is for the model
    return why or f"The check raised {type(error).__name__}.", error
