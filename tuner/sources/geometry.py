"""Windows and padding as the formats state them."""


def span(kernel: int, dilation: int) -> int:
    return (kernel - 1) * dilation + 1
