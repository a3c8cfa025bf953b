"""To be written."""

from agentm.core.abi.extension import ExtensionAPI, ExtensionManifest

MANIFEST = ExtensionManifest(
    name="llm_embedded", version="0.1.0", provides_role=("provider.embedded",)
)


def install(api: ExtensionAPI, config: object) -> None:
    pass
