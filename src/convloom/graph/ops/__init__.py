"""The ops, by family. Axes count from the channel axis of one sample: the batch is implied."""
