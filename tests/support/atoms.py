"""Writes atoms and manifests, as their authors would."""

from textwrap import dedent, indent

from support.command import write


def atom_source(name, body="pass", top="", **manifest):
    fields = "".join(f", {key}={value!r}" for key, value in manifest.items())
    return (
        "from agentm.core.abi.events import *\n"
        "from agentm.core.abi.extension import Command, ExtensionManifest\n"
        f"{dedent(top)}\n"
        f"MANIFEST = ExtensionManifest(name={name!r}, version='0.1.0'{fields})\n"
        f"def install(api, config):\n{indent(dedent(body).strip(), '    ')}\n"
    )


def write_atom(folder, name, body="pass", top="", **manifest):
    return write(folder / f"{name}.py", atom_source(name, body, top, **manifest))


def write_scenario(root, name, text):
    base, _, variant = name.partition(":")
    file = f"manifest.{variant}.yaml" if variant else "manifest.yaml"
    return write(root / "scenarios" / base / file, dedent(text).lstrip("\n"))
