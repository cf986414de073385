"""`toolbound pull`, `list` and `rm`."""

from pathlib import Path

from rich.filesize import decimal
from rich.table import Table

from toolbound.commands.terminal import output
from toolbound.models import catalogue, elsewhere, store


def pull(model: str | None, home: Path) -> None:
    stored = store.resolve(model, home)
    output.print(
        f"{stored.name} is ready in {stored.path.parent}. Serve it with: toolbound serve {model or ''}",
        soft_wrap=True,
    )


def show(home: Path) -> None:
    table = Table("Model", "Size", "Kept by", box=None)
    table.columns[0].overflow = "fold"
    held = [(name, store.size_of(folder), "Toolbound") for name, folder in store.stored(home).items()]
    for name, size, keeper in [*held, *elsewhere.listing()]:
        table.add_row(name, decimal(size), keeper)
    for entry in catalogue.entries():
        if not any(name == entry.name for name, _, _ in held):
            table.add_row(entry.name, "", "not pulled yet")
    output.print(table)


def remove(model: str, home: Path) -> None:
    output.print(f"Removed {model}, which freed {decimal(store.remove(model, home))}.")
