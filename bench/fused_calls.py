"""What a model of wick's does in one call, where the peer's model makes a call for each part."""

CNN_FUSES = "conv + batch norm + ReLU"
