"""What pictures and pasted text say about how they were made, whichever tool made them."""
