"""Taking tasks and running them, in four roles.

    fetch      fetcher    claims tasks into each queue's `buffer`, as its `poller` and `slots` say
    execute    executor   takes them out, and runs each through the `pipeline`
    complete   completer  stores their outcomes, while the `heartbeat` renews their leases
    maintain   maintainer does the upkeep, beside the `scheduler` and the `notifier`

Handlers run on the executor's threads or event loop. The other roles take turns on the one thread
of `control`, which runs none of the user's code. `worker` and `consumer` are the public faces.
"""
