"""Publishing a model to the Hugging Face Hub."""
