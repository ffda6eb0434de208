"""The MONAI Label and MONAI Deploy apps. Each imports only in its own environment."""
