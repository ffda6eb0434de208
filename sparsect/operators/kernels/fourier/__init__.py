"""Gridding: the way between the spectra of parallel views and the image's Fourier plane."""
