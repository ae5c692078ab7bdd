"""What the editor does with a prompt before it is drawn. `script.py` serves drawing too."""
