"""The index of checkpoints, LoRAs and other model files."""
