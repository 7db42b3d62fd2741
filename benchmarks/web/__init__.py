"""anyshape beside onnxruntime-web, in headless Chromium."""
