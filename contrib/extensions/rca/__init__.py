"""Root-cause analysis over a folder of telemetry. The modules named `rca_*` are the atoms."""
