"""The benchmark. Every target is a ratio of two figures from one run."""
