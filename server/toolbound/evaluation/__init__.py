"""Scores tool calls against cases, from any OpenAI-compatible server."""
