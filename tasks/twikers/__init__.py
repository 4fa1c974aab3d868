"""TWiKers: per-token attention kernels, fine-tuned with LoRA and read as a fingerprint of style."""
