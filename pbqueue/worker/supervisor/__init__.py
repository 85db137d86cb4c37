"""`pbqueue worker`: a `pool` of processes, each of which runs the user's handlers as a `child`.

The supervisor has one thread, opens no connection and imports none of the user's code. So it can
fork safely at any moment, and nothing that it waits for can hang it: `helpers` that do I/O get a
process of their own.
"""
