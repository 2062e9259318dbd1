"""The building blocks of every HTML page: its frame, tables, plots and figures in words."""
