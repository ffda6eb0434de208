"""What a measured scan needs before it is reconstructed."""
