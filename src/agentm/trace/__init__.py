"""Reading traces: what `agentm trace` shows, and the page that it writes."""
