"""The agents of the kept stores, which every later release must be able to carry on."""

from support import said

from minutebook import Agent, Compaction, ModelError, hooks, tool
from minutebook.testing import ScriptedModel, call
from minutebook.tools import write_todos

paid = []


@tool(approval=True)
def pay(cents: int) -> str:
    """Pay."""
    paid.append(cents)
    return "paid"


def doing(*calls):
    return lambda request: "Done." if request.messages[-1].call else list(calls)


def echo(request):
    return f"I heard: {said(request, 'user')[-1]}"


class Notes:
    def recall(self, ctx, query, tokens):
        if query == "Forget it":
            raise OSError("the notes are mislaid")
        return ["They like tea."]

    def remember(self, ctx, text):
        pass


@hooks.before_run
def doorman(ctx, message):
    return hooks.Skip("not now") if message.text == "Not this" else None


@hooks.before_model
def reword(ctx, prompt):
    return prompt.replace(instructions="Be kind.")


@hooks.after_call
def one_is_enough(ctx, result):
    return hooks.Skip("one is enough") if result.call.name == "write_todos" else None


@hooks.before_finish
def again(ctx, text):
    return {"Hm.": hooks.Retry("Say more."), "Rude.": hooks.Stop("it was rude")}.get(text)


payer = Agent("payer", ScriptedModel(doing(call("pay", cents=5))), tools=[pay])
boss = Agent("boss", ScriptedModel(doing(call("payer", task="Pay"))), tools=[payer])
parrot = Agent("parrot", ScriptedModel(echo))


def busy(*turns):
    """An agent with a little of everything."""
    down = ScriptedModel(lambda request: ModelError("it is down", "overloaded", 529), name="down")
    return Agent(
        "busy",
        [down, ScriptedModel(*turns, echo)],
        tools=[write_todos],
        handoffs=[parrot],
        hooks=[doorman, reword, one_is_enough, again],
        memory=Notes(),
    )


def forgetful():
    model = ScriptedModel(lambda request: "A summary.", context_window=1000)
    return Agent("forgetful", model, compaction=Compaction(at=0.3, keep=0.05))
