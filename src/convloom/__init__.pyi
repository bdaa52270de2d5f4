from .errors import ConvloomError as ConvloomError
