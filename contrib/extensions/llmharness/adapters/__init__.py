"""What mounts the audit on an agent."""
