"""Vision transformers as backbones."""
