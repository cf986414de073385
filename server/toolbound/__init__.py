"""A local model server whose tool calls always validate."""
