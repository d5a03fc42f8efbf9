"""`python -m trimtab.clients` is the `trimtab` command."""

from .cli import main

main()
