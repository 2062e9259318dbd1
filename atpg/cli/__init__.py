"""The `atpg` command: one module for each subcommand. They parse and print, and hold no domain logic."""
