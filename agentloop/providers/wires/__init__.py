"""One model class for each vendor API, on the shared one in `base`."""
