# Each case is copied to its trial's workspace, so run these with AGENTM_RCA_DATA_DIR=.
- id: case-1
  prompt: The shop has been slow since 09:02. Find the root cause.
  files: cases/1
  grader: grader.py:root_causes
  data: [{service: payment, fault_kind: cpu_stress}]

- id: case-2
  prompt: Many requests have failed since 09:02. Find the root cause.
  files: cases/2
  grader: grader.py:root_causes
  data: [{service: inventory, fault_kind: jvm_method_exception}]

- id: case-3
  prompt: Customers say that pages take far longer than usual. Find the root cause.
  files: cases/3
  grader: grader.py:root_causes
  data: [{service: shipping, fault_kind: network_delay}]

- id: case-4
  prompt: Nobody has been able to place an order since 09:02. Find the root cause.
  files: cases/4
  grader: grader.py:root_causes
  data: [{service: cart, fault_kind: pod_unavailable}]

- id: case-5
  prompt: The frontend's latency alert fired at 09:02. Find the root cause.
  files: cases/5
  grader: grader.py:root_causes
  data: [{service: catalog, fault_kind: mem_stress}]
