"""The one driver for plain, streamed and resumed runs: a small handler for each state."""
