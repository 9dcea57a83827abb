"""Bytes to a vendor and back: endpoints, SDK clients, HTTP, event streams, and what a failure means."""
