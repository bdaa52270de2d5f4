"""The one training loop, and the engines that take its steps."""
