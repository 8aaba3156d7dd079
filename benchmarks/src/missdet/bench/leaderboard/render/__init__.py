"""From entries to rankings, tables, plots and the site."""
