"""Tools: functions that a model may call."""

import copy
import inspect
import json
import re
import types
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, ParamSpec, Self, TypeVar, overload

from msgspec import Struct

from minutebook import jsonio, threads
from minutebook.agent.context import Context
from minutebook.errors import ConfigError, InvalidArguments, MinutebookError
from minutebook.models.protocol import ToolSpec

if TYPE_CHECKING:
    from minutebook.agent.agent import Agent

P = ParamSpec("P")
R = TypeVar("R")
Approval = bool | Literal["background"] | Callable[[dict[str, Any]], Any]
VERDICTS = ("allow", "ask", "forbid")


class Ruling(Struct, frozen=True):
    """What a rule says of a call. "Approve always" covers the tool's calls with the same reason."""

    verdict: Literal["allow", "ask", "forbid"]
    reason: str

    def __post_init__(self) -> None:
        if self.verdict not in VERDICTS or not isinstance(self.reason, str):
            raise ConfigError("a Ruling takes 'allow', 'ask' or 'forbid', and a reason as text")


Rule = Callable[[dict[str, Any]], Ruling]


def strictest(rulings: Iterable[Ruling]) -> Ruling:
    """It has all the reasons for its verdict, so that a grant for one does not cover the rest."""
    reasons: dict[Any, dict[str, None]] = {}
    for ruling in rulings:
        if not isinstance(ruling, Ruling):
            raise ConfigError(f"a rule must return a Ruling, not {type(ruling).__name__}")
        reasons.setdefault(ruling.verdict, {})[ruling.reason] = None
    verdict = max(reasons, key=VERDICTS.index)
    return Ruling(verdict, "; ".join(reasons[verdict]))


class ToolError(MinutebookError):
    """Raise it in a tool to give the model exactly this message as the call's error."""


class OutcomeUnknown(ToolError):
    """Raise it when the effect may have happened, as when a reply was lost. No hook retries it."""


class Tool(Generic[P, R]):
    """A function with its description and rules. Calling it calls the function."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        schema: dict[str, Any] | None = None,
        approval: Approval = False,
        rule: Rule | None = None,
        external: bool = False,
        idempotent: bool = False,
        sequential: bool = False,
        timeout: float | None = None,
    ) -> None:
        # Imported here so that reading a store does not pay for pydantic.
        from minutebook.agent.signatures import SchemaParameters, Signature, TypedParameters

        if not callable(function):
            raise ConfigError(f"a tool must be a function, not {function!r}")
        signature = Signature(function)
        self.name = name or signature.name
        if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}", self.name):
            raise ConfigError(
                f"{self.name!r} cannot name a tool; pass name= with up to 64 ASCII letters,"
                " digits, _ and -, starting with a letter"
            )
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigError(f"tool {self.name!r} yields; return a value, and use ctx.progress")
        if timeout is not None and not timeout > 0:
            raise ConfigError(f"the timeout of tool {self.name!r} must be above 0 seconds")
        if not callable(approval) and approval not in (True, False, "background"):
            raise ConfigError(
                f"the approval of tool {self.name!r} must be True, 'background' or a function of"
                " its arguments"
            )
        self.function = function
        self.approval = approval
        self.rule = rule and _checked(rule, self.name)
        self.external = external
        self.idempotent = idempotent
        self.sequential = sequential
        self.timeout = timeout
        self._signature = signature
        self.parameters = (
            TypedParameters(signature) if schema is None else SchemaParameters(self.name, schema)
        )
        self.spec = ToolSpec(
            self.name, description or signature.description, self.parameters.schema
        )

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """Bind to an instance, as the method that was decorated would."""
        if instance is None or not self._signature.is_method:
            return self
        bound = copy.copy(self)
        bound.function = types.MethodType(self.function, instance)
        return bound

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def ruled_by(self, rule: Rule) -> Self:
        """A copy under this rule. One that the tool has already holds too."""
        ruled, own, added = copy.copy(self), self.rule, _checked(rule, self.name)
        ruled.rule = (lambda given: strictest([own(given), added(given)])) if own else added
        return ruled

    def parse(self, arguments: str) -> dict[str, Any]:
        """Keyword arguments from JSON text. Raises `InvalidArguments`."""
        if not jsonio.is_object(arguments):
            raise InvalidArguments(f"they must be one JSON object{_syntax_error(arguments)}")
        return self.parameters.parse(arguments)

    async def invoke(self, arguments: dict[str, Any], context: Context[Any]) -> Any:
        """Run the body on parsed arguments: off the event loop unless it is async."""
        keywords = dict(arguments)
        if self._signature.context:
            keywords[self._signature.context] = context
        positional = [keywords.pop(name) for name in self._signature.positional]
        return await threads.call(self.function, *positional, **keywords)


class Subagent(Tool[..., Any]):
    """Its function gives an agent and a task, which then run in a child session."""

    def __init__(
        self, function: Callable[..., Any], agent: "Agent[Any] | None" = None, **options: Any
    ) -> None:
        super().__init__(function, **{**options, "idempotent": True})  # the child is durable
        if self.timeout:
            raise ConfigError("to bound a subagent's time, give it limits=Limits(seconds=...)")
        self.agent = agent


class Handoff(Tool[..., Any]):
    """It passes the conversation on, so it is not a tool to lend to a subagent."""


class Toolset(ABC):
    """Tools that are known only once something has been asked, such as a server."""

    @abstractmethod
    async def tools(self, ctx: Context[Any]) -> Sequence[Tool[..., Any]]:
        """Called before each run. The same tools should come in the same order."""


def _checked(rule: Rule, name: str) -> Rule:
    if not callable(rule) or inspect.iscoroutinefunction(rule):
        raise ConfigError(f"the rule of tool {name!r} must be a plain function of its arguments")
    return rule


def _syntax_error(arguments: str) -> str:
    try:
        json.loads(arguments)
    except ValueError as error:
        return f" ({error})"
    except RecursionError:
        pass
    return f", nested at most {jsonio.MAX_DEPTH} levels deep, with no NaN"


class _Decorator:
    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options

    def __call__(self, function: Callable[P, R]) -> Tool[P, R]:
        return Tool(function, **self._options)


@overload
def tool(function: Callable[P, R], /, **options: Any) -> Tool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    schema: dict[str, Any] | None = None,
    approval: Approval = False,
    rule: Rule | None = None,
    external: bool = False,
    idempotent: bool = False,
    sequential: bool = False,
    timeout: float | None = None,
) -> _Decorator: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a tool of a function, with options that a plain function cannot state.

    Args:
        name: What the model calls it. By default the function's name.
        description: By default from the docstring.
        schema: A JSON Schema for the arguments, in place of the annotations.
        approval: True, "background", or a function of the arguments that returns one of them.
        rule: A quick function of the arguments that returns a `Ruling`, which is journaled.
        external: The body never runs. The run waits until `session.answer` gives the result.
        idempotent: Safe to run again, with the same `ctx.call_key`, if a crash cut it short.
        sequential: Runs alone, after the earlier calls of its round and before the later ones.
        timeout: Seconds after which the call is given up, and its outcome is unknown.
    """
    return _Decorator(options) if function is None else Tool(function, **options)
