"""Agents that hand work to other agents."""
