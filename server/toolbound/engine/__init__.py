"""Runs the model: token lists in, logits out."""
