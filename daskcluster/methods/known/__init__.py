"""What fits with known classes share, whatever their method."""
