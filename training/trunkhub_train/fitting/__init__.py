"""`fit`: measure frozen, adapted and fine-tuned models on labelled images, and keep the best."""
