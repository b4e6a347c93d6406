"""The hybrid path: torchvision's transforms run on our kernels, in the middle of the user's code.

Imported only when torchvision's transforms have been.
"""
