"""What the log of tracked tables should say, written from the manual in plain Python. It shares no code with it.

`history` is the model, and `steps` does random things to both the model and a database.
"""
