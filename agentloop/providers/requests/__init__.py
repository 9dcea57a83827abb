"""From a `Request` to the bytes of its body, each part encoded once."""
