"""Civitai and Hugging Face: tokens, look-ups and downloads."""
