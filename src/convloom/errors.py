"""The errors that a user can cause and mend. Each message names the cause and the remedy."""


class ConvloomError(Exception):
    """Bad input. The command line prints it without a traceback."""


class ShapeError(ConvloomError):
    """An op was given tensors that do not fit it."""


class UnsupportedError(ConvloomError):
    """The model is sound, but this job cannot be done for one of its layers."""


class MissingToolError(ConvloomError):
    """A compiler, simulator or synthesiser that the job needs is not installed."""


class InputShapeNeededError(ConvloomError):
    """The model does not say how large a sample is."""


class ConvloomWarning(UserWarning):
    """The job goes on, but its result may not be what the user wants."""
