"""Consoles on which a tool's or a model's text is never taken for markup."""

from rich.console import Console

output = Console(markup=False, highlight=False, emoji=False)
notes = Console(markup=False, highlight=False, emoji=False, stderr=True)
