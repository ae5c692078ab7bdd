"""Multiplies two matrices on a machine's GPU, and checks the answer against its CPU's."""

import os
import sys

import torch

device = torch.device(os.environ.get("LONGBRUSH_DEVICES", "cuda").split(",")[0])
if device.type == "cuda" and not torch.cuda.is_available():
    sys.exit("PyTorch finds no CUDA device")
matrix = torch.randint(-2, 3, (256, 256)).float()  # small whole numbers are exact in fp16
there = matrix.to(device, torch.float16)
if not torch.equal((there @ there).float().cpu(), matrix @ matrix):
    sys.exit("it multiplies wrongly")
print("device=" + (torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"))
