"""PyTorch modules in and out. Importing this package does not import torch."""
