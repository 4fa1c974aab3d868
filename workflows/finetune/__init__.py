"""`finetune`, and the trials that `style` runs too."""
