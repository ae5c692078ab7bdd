"""LoRAs and embeddings."""
