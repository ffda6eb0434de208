"""Reads scans as scanners and beamlines save them."""

from .angles import read_angles
from .formats import is_scan, open_recording

__all__ = ["is_scan", "open_recording", "read_angles"]
