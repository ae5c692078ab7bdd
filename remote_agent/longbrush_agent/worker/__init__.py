"""The process that owns one device. Torch is imported here and nowhere else."""
