"""The Python API: a thin layer over `AgentSession`. Import its names from `agentm`."""
