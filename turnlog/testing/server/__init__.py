"""A scripted Messages API on loopback.

A request is parsed (`prompt`), judged (`validation`) and charged to the cache (`cache`). The script's next reply
(`script`) is then signed (`message`), framed (`wire`) and sent, faults included (`delivery`).

Nothing here imports the rest of turnlog: a judge that shared the engine's code would share its mistakes.
"""
