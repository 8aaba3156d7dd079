"""Average precision for detections, over all, kept and missing classes."""
