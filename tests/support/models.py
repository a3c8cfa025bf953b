"""Real models for the counterpart tests, fetched once by the product's own code."""

from support.counterparts import CACHE

SMALL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def fetched(name):
    """The GGUF file of a model, which is kept in the cache between runs."""
    from agentm.core.lib.embedded.download import download
    from agentm.core.lib.embedded.sources import source

    return download(source(name, CACHE), CACHE)


def small_model():
    """A quick model that calls a tool when told which, and the chat template that it needs."""
    from agentm.core.lib.embedded import TEMPLATE

    return fetched(SMALL), TEMPLATE
