# Pixels. x and y are the top-left corner. Zero width means no box.
float32 x
float32 y
float32 width
float32 height
