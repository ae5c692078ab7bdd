"""Training: LoRA, DreamBooth and full fine-tuning."""
