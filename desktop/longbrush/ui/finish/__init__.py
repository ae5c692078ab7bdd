"""Varying, redrawing, inpainting, enlarging and editing a picture."""
