"""The Faster R-CNN family."""
