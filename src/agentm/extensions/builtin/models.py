"""Gives the names of models their meaning."""

from agentm.core.abi.errors import ConfigError
from agentm.core.abi.extension import ExtensionAPI, ExtensionManifest
from agentm.core.abi.ports import Model, ModelResolver

MANIFEST = ExtensionManifest(name="models", version="0.1.0", provides_role=("model_resolver",))


class Models:
    def default(self) -> str:
        raise ConfigError("no model is configured")

    def resolve(self, model: str | Model) -> Model:
        if isinstance(model, Model):
            return model
        provider, _, name = model.partition("/")
        return Model(provider=provider, model=name)


def install(api: ExtensionAPI, config: object) -> None:
    api.register_port(ModelResolver, Models())
