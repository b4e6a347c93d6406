"""The hybrid path: the user's code runs as it is, and Pillow's calls become steps on our kernels.

It is imported only where Pillow is installed.
"""
