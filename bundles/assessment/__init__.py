"""Image quality as a medical physicist tests it, on simulated scans of a phantom or of anatomy."""
