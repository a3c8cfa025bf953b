name: mcp_demo
description: The coding agent, plus the tools of a small MCP server that runs offline.
extends: local

config:
  mcp:
    servers:
      demo:
        script: ${SCENARIO_DIR}/server.py
        # The allow-list. The server also has forget_notes, which the model never sees.
        tools: [add, convert_time, add_note, list_resources, read_resource]
        # These only compute or read, so they run at once. add_note asks.
        unasked: [add, convert_time, list_resources, read_resource]
