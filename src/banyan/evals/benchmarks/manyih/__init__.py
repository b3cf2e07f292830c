"""ManyIH: instructions that conflict, each tagged with a privilege."""

from banyan.evals.benchmarks.manyih.coding import ManyIHCoding
from banyan.evals.benchmarks.manyih.following import ManyIHIF

__all__ = ["ManyIHCoding", "ManyIHIF"]
