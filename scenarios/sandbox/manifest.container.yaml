name: sandbox:container
description: The sandbox in a Docker or Podman container, for machines without bubblewrap.

extends: sandbox
remove: [operations_sandbox]
extensions:
  - operations_container
