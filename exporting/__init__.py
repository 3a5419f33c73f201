"""Export a model to ONNX: the graph, quantising, distilling and verifying."""
