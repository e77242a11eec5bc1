"""Scripts for the roles of a coding team. Import them as `from team.playing import ...`."""

import json
import re

from minutebook.team import Team, TeamOptions
from minutebook.team.team import ROLES
from minutebook.testing import ScriptedModel, call
from minutebook.tools import Sandbox

CHECK = "grep -q good app.txt"


def app(project):
    return (project / "app.txt").read_text()


def shell(command):
    return call("shell", command=command)


def role_of(request):
    return re.match(r"You are (?:the|a) (\w+)", request.instructions)[1].lower()


def brief(request):
    """What the role was last told."""
    return next(each.text for each in reversed(request.messages) if each.role == "user")


def step(title, *files, after=()):
    return {"title": title, "instructions": f"Do {title}.", "files": files, "after": after}


def plan(*steps, decision="build", message="The plan.", docs=None):
    steps = steps or ([step("the edit", "app.txt")] if decision == "build" else [])
    return json.dumps({"decision": decision, "message": message, "steps": steps, "docs": docs})


def review(decision="accept", feedback="It is fine."):
    return json.dumps({"decision": decision, "feedback": feedback})


def intake(decision="work", message=""):
    return json.dumps({"decision": decision, "message": message})


def write(path, content):
    return call("write_file", path=path, content=content)


def doing(*calls, then="Done."):
    """A turn that makes these calls for each brief, and then says so. It survives a restart."""
    return lambda request: then if request.messages[-1].call else list(calls)


class Cast:
    """A model for each role. A role that is not given does the plainest thing, for ever."""

    def __init__(self, prices=None, **scripts):
        usual = {
            "liaison": [lambda request: "All done." if "<diff>" in brief(request) else intake()],
            "leader": [lambda request: plan()],
            "coder": [doing(write("app.txt", "good\n"))],
            "reviewer": [lambda request: review()],
        }
        self.models = {
            role: ScriptedModel(
                *scripts.get(role, usual.get(role, [lambda request: "So I say."])),
                name=role,
                prices=prices,
            )
            for role in ROLES
        }

    def team(self, workspace, tools=(), **options):
        options = TeamOptions(workspace=str(workspace), **{"test_command": CHECK, **options})
        return Team(self.models["coder"], options, models=self.models, tools=tools)

    def quick(self, workspace, **options):
        """With no sandbox and no baseline, which take most of a small task's time."""
        return self.team(workspace, **{"sandbox": Sandbox("external"), "baseline": False} | options)

    def solo(self, workspace, **options):
        """The least that can fail: one Coder, one try and one run of the tests."""
        return self.quick(workspace, **{"solo": True, "max_retries": 0} | options)

    def calls(self):
        return {role: len(model.requests) for role, model in self.models.items() if model.requests}

    def briefs(self, role):
        return list(dict.fromkeys(map(brief, self.models[role].requests)))
