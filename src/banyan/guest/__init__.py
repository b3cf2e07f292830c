"""What runs inside a kernel. It imports nothing else of Banyan, so any interpreter can run it."""
