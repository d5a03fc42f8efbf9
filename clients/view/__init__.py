"""The live terminal view: `trimtab attach`."""
