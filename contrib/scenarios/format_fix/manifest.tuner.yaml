name: format_fix:tuner
description: Rewrites format_fix's tool, and keeps a rewrite only if it does better on held-out tasks.

# It does not extend format_fix, so no rewrite ever runs in the session that talks to the model.
extensions:
  - module: system_prompt
    config:
      text: |
        You improve the atom json_repair. Call study to see its source and the training tasks
        that it fails, then rewrite with the whole new file. A rewrite is kept only if it passes
        more held-out tasks, which you never see, so mend kinds of fault and not single inputs.
        Never change what is inside a string. Stop when you have no further idea, and say what
        was kept.
      context_files: false
      surroundings: false
  - catalog
  - local: tuner
    config:
      train: ${SCENARIO_DIR}/train.yaml
      held_out: ${SCENARIO_DIR}/held_out.yaml
  # The user's own atoms are layered on every scenario, and one might read the held-out tasks.
  - module: allowlist
    config:
      allow: [study, rewrite]
  - module: limits
    config:
      max_turns: 20
  - session_store
  - observability
