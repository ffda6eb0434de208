"""Protocols and photon noise."""

from .protocols import PROTOCOLS, Protocol, benchmark_circle, benchmark_truth, get_protocol, simulate
from .rays import measure

__all__ = ["PROTOCOLS", "Protocol", "benchmark_circle", "benchmark_truth", "get_protocol", "measure", "simulate"]
