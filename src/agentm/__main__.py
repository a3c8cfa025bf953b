from agentm.cli import main

main()
