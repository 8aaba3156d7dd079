"""The YOLO11 family. It needs ultralytics, which is an extra."""
