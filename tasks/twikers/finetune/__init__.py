"""Fine-tuning with LoRA and kernels: one trial, its scores, and the adapter that it leaves."""
