"""How a request ended. This is the JSON that a headless run prints, so its fields are a promise."""

from collections.abc import Iterable
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Literal

from msgspec import Struct, field

from minutebook.agent import entries as e
from minutebook.journal.entry import Entry
from minutebook.team import entries as t
from minutebook.team.state import TaskState
from minutebook.team.work import Work

SCHEMA_VERSION = 1
FinalState = Literal["completed", "failed", "cancelled", "timeout", "rejected"]

_ENDINGS: dict[t.Cause, tuple[FinalState, int]] = {
    "done": ("completed", 0),
    "error": ("failed", 1),
    "review_rejected": ("rejected", 2),
    "approval_denied": ("rejected", 2),
    "declined": ("rejected", 2),
    "tests_failed": ("failed", 3),
    "config": ("failed", 4),
    "deadline": ("timeout", 6),
    "max_runtime": ("timeout", 6),
    "approval_timeout": ("timeout", 6),
    "budget": ("failed", 7),
    "cancelled": ("cancelled", 130),
}
_ROLLBACK_FAILED, _WAITING = 5, 8


class TestResult(Struct, frozen=True):
    """The last run of the tests. `passed` is true only if some ran and none failed."""

    __test__ = False  # or pytest collects it from any test module that imports it

    outcome: t.TestOutcome
    passed: bool
    command: str | None
    exit_code: int | None
    summary: str
    failures: list[str]
    new_failures: list[str]
    baseline: t.TestOutcome | None


class ReviewResult(Struct, frozen=True):
    accepted: bool
    feedback: str


class ApprovalDecision(Struct, frozen=True):
    """`by` is a person, or `policy`, `grant`, `timeout` or `steer`. `reason` is why it asked."""

    agent_id: str
    tool: str
    approved: bool
    timestamp: str
    by: str | None
    arguments: str
    reason: str | None


class RollbackReport(Struct, frozen=True):
    """`spared` files were left alone, as the user has changed them since."""

    attempted: bool = False
    success: bool = False
    error: str | None = None
    restored: list[str] = []
    spared: list[str] = []


class TokenUsage(Struct, frozen=True):
    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0


class RetryTelemetry(Struct, frozen=True):
    """An attempt is the Coders' first version, or any that testing or review then called for."""

    total_attempts: int = 0
    phase_retries: dict[str, int] = {}


class Report(Struct, frozen=True, kw_only=True):
    """How a request ended. Files, approvals, tokens and cost are of the whole task so far."""

    schema_version: int = SCHEMA_VERSION
    version: str = field(default_factory=lambda: version("minutebook"))
    task_id: str | None
    status: Literal["success", "failure", "waiting"]
    final_state: FinalState | None  # None while it waits
    failure_reason: t.Cause | None = None
    summary: str = ""
    retries: int = 0
    touched_files: list[str] = []
    uncovered_files: list[str] = []
    test_result: TestResult | None = None
    review_result: ReviewResult | None = None
    approval_decisions: list[ApprovalDecision] = []
    pending_requests: list[str] = []
    rollback_report: RollbackReport = RollbackReport()
    token_usage: TokenUsage = TokenUsage()
    retry_telemetry: RetryTelemetry = RetryTelemetry()
    cost: float | None = 0.0
    budget_exceeded: bool = False
    rollback_available: bool = False
    error: str | None = None
    duration_seconds: float = 0.0
    exit_code: int


def of_error(cause: t.Cause, error: str, task_id: str | None = None) -> Report:
    """For a way out on which the task itself cannot be asked."""
    state, code = _ENDINGS[cause]
    return Report(
        task_id=task_id,
        status="failure",
        final_state=state,
        failure_reason=cause,
        error=error,
        exit_code=code,
    )


def of_journal(id: str, entries: Iterable[Entry], request: int | None = None) -> Report | None:
    """As of the end of a request, or else of the journal. None if no request has begun.

    Until a request has finished, only the snapshots know its files.
    """
    state, decisions, now = TaskState(), list[ApprovalDecision](), 0.0
    for entry in entries:
        if isinstance(entry, e.Answered):
            asked = state.requests[entry.request]
            if asked.kind == "approval" and entry.decision != "withdrawn":
                decisions.append(_decision(asked, entry))
        state.apply(entry)
        now = entry.at
        if isinstance(entry, t.Finished) and entry.request == request:
            break
    if not (work := state.work or state.last):
        return None
    return _report(id, state, work, decisions, work.finished.at if work.finished else now)


def _report(
    id: str, state: TaskState, work: Work, decisions: list[ApprovalDecision], now: float
) -> Report:
    ending, end, undone = work.finished and work.ending, work.finished, work.rollback
    final, code = _ENDINGS[ending.cause] if ending else (None, _WAITING)
    failure = ending if ending and code else None
    spend, review, retries = state.spend, work.last_review, sum(work.retries.values())
    usage, budget = spend.usage, state.options.budget
    is_over = (budget.usd is not None and spend.priced > budget.usd) or (
        budget.tokens is not None and usage.total_tokens > budget.tokens
    )
    return Report(
        task_id=id,
        status="failure" if failure else "success" if ending else "waiting",
        final_state=final,
        failure_reason=failure.cause if failure else None,
        summary=(work.summary or ending.detail or _last_word(work)) if ending and not code else "",
        retries=retries,
        touched_files=list(end.files) if end else [],
        uncovered_files=list(end.uncovered) if end else [],
        test_result=_test_result(work),
        review_result=ReviewResult(review.accepted, review.feedback) if review else None,
        approval_decisions=decisions,
        pending_requests=[request.id for request in state.pending],
        rollback_report=RollbackReport(
            True, not undone.error, undone.error, list(undone.restored), list(undone.spared)
        )
        if undone
        else RollbackReport(),
        token_usage=TokenUsage(usage.input_tokens, usage.output_tokens, usage.total_tokens),
        retry_telemetry=RetryTelemetry(
            bool(work.built) + retries, {"test": 0, "review": 0} | work.retries
        ),
        cost=spend.cost,
        budget_exceeded=is_over or bool(failure and failure.cause == "budget"),
        rollback_available=len(state.steps) > 1,
        error=failure.detail if failure else None,
        duration_seconds=round(now - work.started_at, 3),
        exit_code=_ROLLBACK_FAILED if undone and undone.error else code,
    )


def _last_word(work: Work) -> str:
    return "\n\n".join(filter(None, [*work.built.values(), work.amended]))


def _test_result(work: Work) -> TestResult | None:
    before = work.baseline
    # The baseline says nothing of files that have changed since.
    if not (test := work.last_test or (None if work.changed else before)):
        return None
    return TestResult(
        test.outcome,
        test.outcome == "passed",
        test.command,
        test.exit_code,
        test.summary,
        list(test.failures),
        test.new_failures(before),
        before.outcome if before else None,
    )


def _decision(asked: e.Requested, answer: e.Answered) -> ApprovalDecision:
    at = datetime.fromtimestamp(answer.at, UTC).isoformat(timespec="milliseconds")
    approved, arguments = answer.decision == "approved", answer.arguments or asked.arguments
    return ApprovalDecision(
        asked.call, asked.tool, approved, at, answer.by, arguments, asked.reason
    )
