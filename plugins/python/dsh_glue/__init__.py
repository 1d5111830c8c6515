"""Makes a dsh plugin of the author's `tool.py`, under componentize-py, which starts at `app`."""
