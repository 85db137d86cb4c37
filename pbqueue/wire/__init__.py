"""PocketBase's protocol: logins, calls, realtime and the two drivers. It knows no queues."""
