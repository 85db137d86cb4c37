"""Taking tasks and running them.

One control thread per process and connection (`loop`) does all the talking. It fills a `feed`
for each consumer of a queue, which `executors` or `pull` empty on other threads.
"""
