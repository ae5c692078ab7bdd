"""The canvas in Create: its picture, mask and paint, its candidates, and outside editors."""
