"""`scripts/chaos`: a `trial` runs `producers` and `handlers` through `faults`.

They leave `evidence` in a folder, and the `checks` read nothing else.
"""
