"""Prompt editing, completion, review and token counts, and the expansion of dynamic prompts."""
