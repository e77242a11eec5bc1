"""The typed answers of the roles that decide something. Descriptions here are prompts."""

from typing import Literal, Self

from pydantic import BaseModel, Field, model_validator

from minutebook.team import entries as t

MAX_STEPS = 20


class Intake(BaseModel):
    decision: Literal["work", "reply"] = Field(
        description="`work` sends the request to the team. `reply` ends it with your message."
    )
    message: str = Field(
        description="For `work`, what you learnt from the user that the request itself does not"
        " say, or an empty string. For `reply`, your reply to the user."
    )

    def entry(self) -> t.Understood:
        return t.Understood(self.decision, self.message)


class PlanStep(BaseModel):
    title: str = Field(description="A few words, shown to the user.")
    instructions: str = Field(description="What to change, and how to tell that it is done.")
    files: list[str] = Field(
        [], description="Every file that the step creates or edits, relative to the workspace."
    )
    after: list[int] = Field(
        [], description="The numbers, counting from 1, of earlier steps that this one builds on."
    )


class Plan(BaseModel):
    decision: Literal["build", "design", "answer", "decline"]
    message: str = Field(
        description="For `build`, the approach in a sentence or two. For `design`, your question"
        " for the Architect. For `answer` and `decline`, what to tell the user."
    )
    steps: list[PlanStep] = Field([], description="Only for `build`.")
    docs: str | None = Field(
        None, description="Which documentation must change and how, or null if none must."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.decision == "build" and not 1 <= len(self.steps) <= MAX_STEPS:
            raise ValueError(f"`build` needs from 1 to {MAX_STEPS} steps")
        for number, step in enumerate(self.steps, 1):
            if not all(1 <= earlier < number for earlier in step.after):
                raise ValueError(f"`after` of step {number} may name only steps before it, from 1")
        return self

    def entry(self) -> t.Planned:
        steps = [t.PlanStep(s.title, s.instructions, (*s.files,), (*s.after,)) for s in self.steps]
        if self.decision != "build":
            return t.Planned(self.decision, self.message)
        return t.Planned("build", self.message, tuple(steps), (self.docs or "").strip() or None)


class Review(BaseModel):
    feedback: str = Field(
        description="For `revise`, each problem with its file, its line and what to do. For"
        " `accept`, what you checked and anything that the user should know, briefly."
    )
    decision: Literal["accept", "revise"]

    def entry(self) -> t.Reviewed:
        return t.Reviewed(self.decision == "accept", self.feedback)
