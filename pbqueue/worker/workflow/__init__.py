"""Durable steps: what lets a handler run again from the top, and not repeat what it has stored.

`face` has the methods that a handler calls. `run` keeps track of one run of a handler, and
`steps`, `waits`, `children` and `output` each do one kind of work with it.
"""
