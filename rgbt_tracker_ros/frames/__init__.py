"""Pixels and boxes: decoding, pairing, cropping, thermal scaling, lenses and alignment."""
