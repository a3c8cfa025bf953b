name: sandbox
description: The coding agent, confined to the project by bubblewrap, so that it never has to ask.

extends: local
remove: [operations_local]
extensions:
  - module: operations_sandbox
    config:
      # Toolchains that live in the home folder. None of these holds a credential.
      readable:
        - ~/.cargo/bin
        - ~/.cargo/registry
        - ~/.local/share/uv/python
        - ~/.nvm/versions
        - ~/.pyenv
        - ~/.rustup
        - ~/go/pkg/mod

config:
  system_prompt:
    text: |
      You are a coding agent. Use the tools to look at the project and to change it.
      Read a file before you edit it. Make the smallest change that does the job, in the
      project's style, and check it by running the code or its tests. Each command runs in a new
      sandbox, usually with no network, and its processes end with it; only the project and /tmp
      last. Do not work around a refusal. Answer briefly, and say what you did not verify.
