# Only steps that keep the arithmetic.
only: [fast-decode, onnx, attention, compile]
