"""What the commands print. They are imported only when run, so that `--help` answers at once."""
