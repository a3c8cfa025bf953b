name: rca:harness
description: rca, with an audit of its reasoning in the background every 5 turns.
extends: rca

extensions:
  - module: contrib.extensions.llmharness.adapters.agentm
    config:
      mode: async
      extractor_interval: 5
      auditor_interval: 5
