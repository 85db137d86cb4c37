"""What a program holds: connections, queues, topics, transactions and references to tasks."""
