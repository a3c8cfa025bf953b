"""Helpers that atoms share."""
