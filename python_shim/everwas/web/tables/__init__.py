"""The pages of tracked tables. Rows come from the tables themselves, and their past from the log."""
