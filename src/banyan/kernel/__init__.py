"""The host's side of kernels and jobs."""
