"""Using a trained model: embedding images, searching them, and exporting the network."""

import lazy_loader

# Saved embeddings are read and scored without importing what runs a model.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
