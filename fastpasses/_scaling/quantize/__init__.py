"""PT2E quantization's prepare and convert."""
