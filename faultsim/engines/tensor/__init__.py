"""The torch engine: plain forward passes, batched across faults, on any device and with gradients."""
