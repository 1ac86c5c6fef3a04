"""onnxruntime's Python interface, on top of Tempra. `api` gathers its names."""
