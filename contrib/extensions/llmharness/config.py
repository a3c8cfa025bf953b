"""The audit's settings."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class Config(Struct, frozen=True):
    """
    Args:
        mode: With `sync` the loop waits for each audit; with `async` it runs in the background.
        extractor_interval: Turns between additions to the graph.
        auditor_interval: Turns between verdicts. The graph is brought up to date before each.
        auditor: Whether anything judges the graph.
        reminders: Whether a verdict's reminder reaches the agent, or is only logged.
        extractor_model: The extractor's model, if not the session's.
        auditor_model: The auditor's model, if not the session's.
        timeout: Seconds that one child may take.
    """

    mode: Literal["sync", "async"] = "async"
    extractor_interval: Annotated[int, Meta(ge=1)] = 5
    auditor_interval: Annotated[int, Meta(ge=1)] = 5
    auditor: bool = True
    reminders: bool = True
    extractor_model: str | None = None
    auditor_model: str | None = None
    timeout: Annotated[float, Meta(gt=0)] = 120
