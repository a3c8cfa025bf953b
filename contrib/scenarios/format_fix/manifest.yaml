name: format_fix
description: Broken JSON in, canonical JSON out, through a tool that the tuner variant can improve.

extensions:
  - module: system_prompt
    config:
      text: |
        The user's message is broken JSON. Pass it, unchanged, to repair_json. If that fails,
        mend what the error names, keeping every key and value, and call it again. If the
        message holds no data, say so.
      context_files: false
      surroundings: false
  - local: json_repair
  - local: deliver
  - module: allowlist
    config:
      allow: [repair_json]
  - module: limits
    config:
      max_turns: 6
  - catalog
  - session_store
