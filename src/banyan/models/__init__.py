"""The gateway and the providers behind it."""
