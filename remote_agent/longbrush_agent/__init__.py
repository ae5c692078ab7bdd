"""The part of Longbrush that runs on the machine with the GPU."""
